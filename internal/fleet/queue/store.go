package queue

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
)

// A store reads and writes the messages of streams. Its calls try until ctx ends.
type store struct{ conn *Conn }

// A stored is one message of a stream. The zero value stands for none.
type stored struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Header  []byte    `json:"hdrs"`
	Data    []byte    `json:"data"`
	Time    time.Time `json:"time"`
}

// header returns nil also if the headers, which a tenant may have written, are malformed.
func (m stored) header() nats.Header {
	if len(m.Header) == 0 {
		return nil
	}
	h, _ := nats.DecodeHeadersMsg(m.Header)
	return h
}

// last reads the newest message on a subject.
func (s store) last(ctx context.Context, stream, subject string) (stored, error) {
	return s.get(ctx, stream, map[string]any{"last_by_subj": subject})
}

// next reads the first message after seq that matches filter.
func (s store) next(ctx context.Context, stream, filter string, after uint64) (stored, error) {
	return s.get(ctx, stream, map[string]any{"next_by_subj": filter, "seq": after + 1})
}

// get asks the stream's leader. The library's own get would ask any replica where it can, and fails on malformed headers.
func (s store) get(ctx context.Context, stream string, query map[string]any) (m stored, err error) {
	err = s.conn.retry(ctx, "read "+stream, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		m, err = s.request(ctx, s.conn.api("STREAM.MSG.GET", stream), encodeQuery(query))
		return err
	})
	return m, err
}

// request makes one call of JetStream's API for a single message. That there is no such message is no error.
func (s store) request(ctx context.Context, subject string, body []byte) (stored, error) {
	var answer struct {
		Message stored              `json:"message"`
		Error   *jetstream.APIError `json:"error"`
	}
	reply, err := s.conn.nc.RequestWithContext(ctx, subject, body)
	if err == nil {
		err = json.Unmarshal(reply.Data, &answer)
	}
	if answer.Error != nil && answer.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
		err = answer.Error
	}
	return answer.Message, err
}

func encodeQuery(query map[string]any) []byte {
	body, _ := json.Marshal(query) // strings, numbers and times always encode
	return body
}

// A write is a compare-and-set on one subject.
type write struct {
	stream, subject string
	expect          uint64 // the subject's last sequence; zero for none
	data            []byte
	kind            string        // the value of headerKind, if any
	witness         []byte        // the value of headerWitness, if any
	ttl             time.Duration // zero keeps it
	// ready, if set, is awaited before each try.
	ready func(context.Context) error
	// noticeRestore ends the tries with errRestored, if the subject stays at a sequence below the expected one.
	noticeRestore bool
}

var errRestored = errors.New("the stream holds an older message than the one that was last written")

// staleReads is how many tries may meet a server that lags, before the stream is taken to have been restored.
const staleReads = 7

// swap tries a write until it knows the outcome. It returns the message that is stored now, and whether that is this write.
func (s store) swap(ctx context.Context, w write) (current stored, won bool, err error) {
	if s.conn.readOnly() {
		return stored{}, false, ErrReadOnly
	}
	unsure := false // an attempt may have been stored without our hearing of it
	behind := 0
	err = s.conn.retry(ctx, "write "+w.stream, func() (err error) {
		if w.ready != nil {
			if err := w.ready(ctx); err != nil {
				return backoff.Permanent(err)
			}
		}
		seq, failure := s.tryWrite(ctx, w)
		if failure == nil {
			current, won = stored{Subject: w.subject, Seq: seq, Data: w.data}, true
			return nil
		}
		unsure = unsure || !isWrongSequence(failure)

		// A refusal can also mean that a rival's write is in flight and may never commit.
		if current, err = s.last(ctx, w.stream, w.subject); err != nil {
			return backoff.Permanent(err)
		}
		stale := current.Seq != 0 && current.Seq < w.expect
		if current.Seq != w.expect && !stale {
			won = unsure && bytes.Equal(current.Data, w.data)
			return nil
		}
		if stale && isWrongSequence(failure) {
			behind++
		}
		if w.noticeRestore && behind == staleReads {
			return backoff.Permanent(errRestored)
		}
		return failure
	})
	if err != nil {
		return stored{}, false, err
	}
	return current, won, nil
}

func (s store) tryWrite(ctx context.Context, w write) (seq uint64, err error) {
	options := []jetstream.PublishOpt{jetstream.WithExpectLastSequencePerSubject(w.expect), jetstream.WithRetryAttempts(0)}
	if w.ttl > 0 {
		options = append(options, jetstream.WithMsgTTL(w.ttl))
	}
	msg := nats.NewMsg(w.subject)
	msg.Data = w.data
	if w.kind != "" {
		msg.Header.Set(headerKind, w.kind)
	}
	if w.witness != nil {
		msg.Header.Set(headerWitness, base64.StdEncoding.EncodeToString(w.witness))
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ack, err := s.conn.js.PublishMsg(ctx, msg, options...)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// put replaces a control record, whatever it holds, and keeps the fields of it that this build does not know.
func put[T any](ctx context.Context, s store, subject string, record T) error {
	old, err := s.last(ctx, streamControl, subject)
	if err != nil {
		return err
	}
	return s.publish(ctx, subject, nil, recode.Marshal(old.Data, record))
}

// putUnless replaces a control record by compare-and-set, unless what is stored should stay. It reports whether it wrote.
func (s store) putUnless(ctx context.Context, subject string, data []byte, stays func(current []byte) bool) (won bool, err error) {
	current, err := s.last(ctx, streamControl, subject)
	for err == nil && !won && !stays(current.Data) {
		current, won, err = s.swap(ctx, write{stream: streamControl, subject: subject, expect: current.Seq, data: data})
	}
	return won, err
}

// publish stores a message at least once.
func (s store) publish(ctx context.Context, subject string, header nats.Header, data []byte) error {
	if s.conn.readOnly() {
		return ErrReadOnly
	}
	return s.conn.persist(ctx, "write "+subject, func(ctx context.Context) error {
		_, err := s.conn.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: header, Data: data}, jetstream.WithRetryAttempts(0))
		return err
	})
}

// purgeSubjects succeeds if there is no such stream.
func (s store) purgeSubjects(ctx context.Context, name, filter string) error {
	if s.conn.readOnly() {
		return ErrReadOnly
	}
	return s.conn.persist(ctx, "purge "+name, func(ctx context.Context) error {
		stream, err := s.conn.js.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(filter))
	})
}

func isWrongSequence(err error) bool {
	const writeInFlight = 10164
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == writeInFlight)
}
