package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// stepTimeout bounds each step of a back-up or a restore, which as a whole takes as long as its size needs.
	stepTimeout = time.Minute
	chunkBytes  = 128 << 10
)

// A SavedStream describes the saved copy of one stream.
type SavedStream struct {
	Config  jetstream.StreamConfig `json:"config"`
	State   jetstream.StreamState  `json:"state"`
	Created time.Time              `json:"created"`
}

// snapshotFile names JetStream's snapshot of a stream, and laterFile what the stream got while that was being taken.
func snapshotFile(stream string) string { return stream + ".s2" }
func laterFile(stream string) string    { return stream + ".later.s2" }

// keyed reports whether the stream keeps only the latest message of each subject. JetStream
// leaves out of a snapshot both the old and the new version of one that is replaced meanwhile.
func (s SavedStream) keyed() bool { return s.Config.MaxMsgsPerSubject == 1 }

// Save takes a snapshot of each of the fleet's streams while they are in use. put must store a file with what fill writes.
func (s Streams) Save(ctx context.Context, put func(name string, fill func(io.Writer) error) error) ([]SavedStream, error) {
	listing, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	tenants, err := s.conn.Directory().Tenants(listing)
	if err != nil {
		return nil, err
	}
	// Results come before their log, so that each claim has its request. Control comes last, to have the latest revocations.
	var names []string
	for _, t := range tenants {
		names = append(names, streamState(t.Name), streamRequests(t.Name))
	}
	var snapshots []SavedStream
	for _, name := range append(names, streamAudit, streamExtensions, streamControl) {
		var snapshot SavedStream
		err := put(snapshotFile(name), func(w io.Writer) (err error) {
			snapshot, err = s.snapshot(ctx, name, w)
			return err
		})
		if err == nil && snapshot.keyed() {
			err = put(laterFile(name), func(w io.Writer) error { return s.saveLater(ctx, snapshot, w) })
		}
		if err != nil {
			return nil, fmt.Errorf("save stream %s: %w", name, err)
		}
		snapshots = append(snapshots, snapshot)
	}
	return snapshots, nil
}

func (s Streams) snapshot(ctx context.Context, name string, w io.Writer) (snapshot SavedStream, err error) {
	live, err := s.info(ctx, name)
	if err != nil {
		return snapshot, err
	}
	if live == nil {
		return snapshot, jetstream.ErrStreamNotFound
	}
	chunks, err := s.conn.nc.SubscribeSync(s.conn.nc.NewInbox())
	if err != nil {
		return snapshot, err
	}
	defer unsubscribe(chunks)
	query := encodeQuery(map[string]any{"deliver_subject": chunks.Subject, "no_consumers": true, "chunk_size": chunkBytes})
	if err := s.callAPI(ctx, "$JS.API.STREAM.SNAPSHOT."+name, query, &snapshot); err != nil {
		return snapshot, err
	}
	snapshot.Created = live.Created
	for {
		chunk, err := chunks.NextMsg(stepTimeout)
		if err != nil {
			return snapshot, err
		}
		if len(chunk.Data) == 0 {
			if status := chunk.Header.Get("Status"); status != "" && status != "204" {
				return snapshot, fmt.Errorf("the server broke off: %s", chunk.Header.Get("Description"))
			}
			return snapshot, nil
		}
		if _, err := w.Write(chunk.Data); err != nil {
			return snapshot, err
		}
		_ = chunk.Respond(nil) // the last one wants no answer
	}
}

func (s Streams) saveLater(ctx context.Context, snapshot SavedStream, w io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var later []stored
	last := snapshot.State.LastSeq
	err := s.conn.store.scan(ctx, snapshot.Config.Name, ">", last, func(m stored) bool {
		later, last = append(later, m), m.Seq
		return true
	})
	if err != nil {
		return err
	}
	return writeArchive(w, later, last)
}

// info returns nil if there is no such stream.
func (s Streams) info(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err = s.conn.persist(ctx, "read stream "+name, func(ctx context.Context) error {
		stream, err := s.conn.js.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		return err
	})
	return info, err
}

// callAPI makes one call of JetStream's API. An empty reply is a success.
func (s Streams) callAPI(ctx context.Context, subject string, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	reply, err := s.conn.nc.RequestWithContext(ctx, subject, body)
	if err != nil || len(reply.Data) == 0 {
		return err
	}
	var status struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(reply.Data, &status); err != nil {
		return err
	}
	if status.Error != nil {
		return status.Error
	}
	return json.Unmarshal(reply.Data, answer)
}

// load has JetStream make a stream from a snapshot, with as many replicas as this fleet's
// streams have. It reports false, and reads nothing, if there is a stream of that name.
func (s Streams) load(ctx context.Context, snapshot SavedStream, r io.Reader) (bool, error) {
	config := snapshot.Config
	if live, err := s.info(ctx, config.Name); live != nil || err != nil {
		return false, err
	}
	config.Replicas, config.Placement = s.replicas(), nil
	var upload struct {
		Subject string `json:"deliver_subject"`
	}
	err := s.callAPI(ctx, "$JS.API.STREAM.RESTORE."+config.Name, encodeQuery(map[string]any{"config": config, "state": snapshot.State}), &upload)
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == restoredNameInUse {
		return false, nil
	}
	chunk := make([]byte, chunkBytes)
	for size := 1; err == nil && size > 0; { // an empty chunk ends it
		if size, err = io.ReadFull(r, chunk); err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = s.sendChunk(ctx, upload.Subject, chunk[:size])
		}
	}
	if err != nil {
		return false, fmt.Errorf("restore stream %s: %w", config.Name, err)
	}
	return true, nil
}

const restoredNameInUse = 10130

// sendChunk repeats only a chunk that nobody got. The first can outrun the news that another server listens for it.
func (s Streams) sendChunk(ctx context.Context, subject string, chunk []byte) error {
	const serversPatience = 5 * time.Second
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		if err = s.callAPI(ctx, subject, chunk, &none); err != nil && !errors.Is(err, nats.ErrNoResponders) {
			err = backoff.Permanent(err)
		}
		return none, err
	}, doubling(100*time.Millisecond), backoff.WithMaxElapsedTime(serversPatience))
	if ended := backoff.AsRetryError(err); ended != nil {
		return ended.LastErr
	}
	return nil
}

// A Backup is what Save stored.
type Backup struct {
	Streams []SavedStream
	// Open opens one of its files.
	Open func(name string) (io.ReadCloser, error)

	// SnapshotIndex says how far that stream had come. It has no file, since snapshots are saved one by one.
	SnapshotIndex SavedStream
	// RestoreSnapshots, if set, puts back a tenant's before workers can serve it. Unless lost is true, any that the fleet lacks were removed.
	RestoreSnapshots func(ctx context.Context, tenant string, lost bool) error
}

// Check reads all of a back-up, and fails if that cannot be restored by this build.
func (b Backup) Check() error {
	for _, snapshot := range b.Streams {
		if layoutOf(snapshot.Config.Metadata) > layoutVersion {
			return errors.New("its streams are those of a newer build")
		}
		if err := b.each(snapshot, func(stored) error { return nil }); err != nil {
			return fmt.Errorf("%s: %w", snapshot.Config.Name, err)
		}
	}
	return nil
}

// snapshot returns the zero value if the back-up lacks the stream.
func (b Backup) snapshot(stream string) SavedStream {
	if i := slices.IndexFunc(b.Streams, func(s SavedStream) bool { return s.Config.Name == stream }); i >= 0 {
		return b.Streams[i]
	}
	return SavedStream{}
}

// each visits a stream's saved messages, oldest first.
func (b Backup) each(snapshot SavedStream, visit func(stored) error) error {
	files := []string{snapshotFile(snapshot.Config.Name)}
	if snapshot.keyed() {
		files = append(files, laterFile(snapshot.Config.Name))
	}
	for _, name := range files {
		file, err := b.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(readArchive(file, visit), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// latest returns the last saved message of each subject of a keyed stream, oldest first.
func (b Backup) latest(stream string) (messages []stored, err error) {
	last := map[string]uint64{}
	err = b.each(b.snapshot(stream), func(m stored) error {
		messages, last[m.Subject] = append(messages, m), m.Seq
		return nil
	})
	return slices.DeleteFunc(messages, func(m stored) bool { return last[m.Subject] != m.Seq }), err
}

// under reports whether a message's subject starts with a prefix, and returns the rest.
func (m stored) under(prefix string) (rest string, ok bool) {
	return strings.CutPrefix(m.Subject, prefix+".")
}
