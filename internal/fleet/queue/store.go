package queue

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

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
func (c *Conn) last(ctx context.Context, stream, subject string) (stored, error) {
	return c.get(ctx, stream, map[string]any{"last_by_subj": subject})
}

// next reads the first message after seq that matches filter.
func (c *Conn) next(ctx context.Context, stream, filter string, after uint64) (stored, error) {
	return c.get(ctx, stream, map[string]any{"next_by_subj": filter, "seq": after + 1})
}

// get asks the stream's leader, and tries again until ctx ends. The library's
// own get would ask any replica where it can, and fails on malformed headers.
func (c *Conn) get(ctx context.Context, stream string, query map[string]any) (stored, error) {
	body, err := json.Marshal(query)
	if err != nil {
		return stored{}, err
	}
	for attempt := 0; ; attempt++ {
		var answer struct {
			Message stored              `json:"message"`
			Error   *jetstream.APIError `json:"error"`
		}
		reply, err := c.call(ctx, "$JS.API.STREAM.MSG.GET."+stream, body)
		if err == nil {
			err = json.Unmarshal(reply.Data, &answer)
		}
		if err == nil {
			if answer.Error == nil || answer.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound {
				return answer.Message, nil
			}
			err = answer.Error
		}
		if err := c.retry(ctx, attempt, "read "+stream, err); err != nil {
			return stored{}, err
		}
	}
}

// each visits the messages that match filter, oldest first, until visit returns false.
func (c *Conn) each(ctx context.Context, stream, filter string, after uint64, visit func(stored) bool) error {
	for {
		m, err := c.next(ctx, stream, filter, after)
		if err != nil || m.Seq == 0 || !visit(m) {
			return err
		}
		after = m.Seq
	}
}

// A write is a compare-and-set on one subject.
type write struct {
	stream, subject string
	expect          uint64 // the subject's last sequence; zero for none
	data            []byte
	kind            string        // the value of headerKind, if any
	ttl             time.Duration // zero keeps it
	// ready, if set, is awaited before each try.
	ready func(context.Context) error
	// noticeRestore ends the tries with errRestored, if the subject stays at a sequence below the expected one.
	noticeRestore bool
}

var errRestored = errors.New("the stream holds an older message than the one that was last written")

// staleReads is how many tries may meet a server that lags, before the stream is taken to have been restored.
const staleReads = 6

// swap tries a write until it knows the outcome or ctx ends. It returns the
// message that is stored now, and whether that is this write.
func (c *Conn) swap(ctx context.Context, w write) (current stored, won bool, err error) {
	options := []jetstream.PublishOpt{jetstream.WithExpectLastSequencePerSubject(w.expect), jetstream.WithRetryAttempts(0)}
	if w.ttl > 0 {
		options = append(options, jetstream.WithMsgTTL(w.ttl))
	}
	unsure := false // an attempt may have been stored without our hearing of it
	for attempt, behind := 0, 0; ; attempt++ {
		if w.ready != nil {
			if err := w.ready(ctx); err != nil {
				return stored{}, false, err
			}
		}
		msg := nats.NewMsg(w.subject)
		msg.Data = w.data
		if w.kind != "" {
			msg.Header.Set(headerKind, w.kind)
		}
		once, cancel := context.WithTimeout(ctx, callTimeout)
		ack, failure := c.js.PublishMsg(once, msg, options...)
		cancel()
		if failure == nil {
			return stored{Subject: w.subject, Seq: ack.Sequence, Data: w.data}, true, nil
		}
		unsure = unsure || !isWrongSequence(failure)

		// A refusal can also mean that a rival's write is in flight and may never commit.
		if current, err = c.last(ctx, w.stream, w.subject); err != nil {
			return stored{}, false, err
		}
		stale := current.Seq != 0 && current.Seq < w.expect
		if current.Seq != w.expect && !stale {
			return current, unsure && bytes.Equal(current.Data, w.data), nil
		}
		if stale && isWrongSequence(failure) {
			behind++
		}
		if w.noticeRestore && behind == staleReads {
			return current, false, errRestored
		}
		if err := c.retry(ctx, cmp.Or(behind, attempt), "write "+w.stream, failure); err != nil {
			return stored{}, false, err
		}
	}
}

// put replaces a control record, whatever it holds.
func (c *Conn) put(ctx context.Context, subject string, record any) error {
	return c.publish(ctx, subject, nil, wire.Marshal(record))
}

// publish stores a message at least once.
func (c *Conn) publish(ctx context.Context, subject string, header nats.Header, data []byte) error {
	return c.persist(ctx, "write "+subject, func(ctx context.Context) error {
		_, err := c.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: header, Data: data}, jetstream.WithRetryAttempts(0))
		return err
	})
}

// persist repeats a step that is safe to repeat, until it succeeds, returns a *wire.Error, or ctx ends.
func (c *Conn) persist(ctx context.Context, name string, step func(context.Context) error) error {
	for attempt := 0; ; attempt++ {
		once, cancel := context.WithTimeout(ctx, 2*callTimeout)
		failure := step(once)
		if cancel(); failure == nil || wire.CodeOf(failure) != "" {
			return failure
		}
		if err := c.retry(ctx, attempt, name, failure); err != nil {
			return err
		}
	}
}

func isWrongSequence(err error) bool {
	const writeInFlight = 10164
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == writeInFlight)
}

// retry waits before the next attempt at a step, and logs once that it is stuck.
func (c *Conn) retry(ctx context.Context, attempt int, step string, cause error) error {
	const stuckAfter = 8
	if attempt == stuckAfter {
		c.log.Warn().Err(cause).Str("step", step).Msg("JetStream keeps failing; still trying")
	}
	if err := backoff(ctx, attempt); err != nil {
		return fmt.Errorf("%s: %w (last error: %w)", step, err, cause)
	}
	return nil
}
