package queue

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

const (
	// blobPartBytes is small, since a request's write may have to wait for one part to reach the disk.
	blobPartBytes = 256 << 10
	// After each part a worker rests for restFactor times as long as that took, so it backs off as the servers get busy.
	restFactor  = 2
	longestRest = 250 * time.Millisecond
	// blobPercent of a server's store is where blobs are refused. It is well below fullPercent, so that they never stop the queue.
	blobPercent = 60
)

var errNoRoomForBlobs = OverQuota("the snapshot would fill the NATS servers' storage beyond %d%%, and the rest is kept for requests; "+
	"remove snapshots and wait for their collection, or ask the fleet's operator for more disk or an S3 store", blobPercent)

// Blobs is the default store of snapshots' layers, in a stream of its own. Its calls try until ctx ends.
//
// JetStream's object store would lose track of the parts of a killed upload, and make a consumer for each read.
// Here a part's subject has its blob's key.
type Blobs struct {
	conn  *Conn
	disks meter

	// writing is held for one part at a time, and guards restUntil.
	writing   *semaphore.Weighted
	restUntil time.Time
}

// NewBlobs should get a connection that carries no requests.
func NewBlobs(conn *Conn) *Blobs {
	return &Blobs{conn: conn, disks: meter{measure: conn.Servers().measureDisks}, writing: semaphore.NewWeighted(1)}
}

func partSubject(tenant, key string, part int64) string {
	return join(prefixBlob, tenant, key, strconv.FormatInt(part, 10))
}

// Put stores size bytes under a key that is one subject token.
func (b *Blobs) Put(ctx context.Context, tenant, key string, blob io.ReaderAt, size int64) error {
	buffer := make([]byte, min(size, blobPartBytes))
	for at := int64(0); at < size; at += blobPartBytes {
		if !b.fits(ctx, size-at) {
			return errNoRoomForBlobs
		}
		part := buffer[:min(size-at, blobPartBytes)]
		if n, err := blob.ReadAt(part, at); n < len(part) {
			return err
		}
		if err := b.putPart(ctx, partSubject(tenant, key, at/blobPartBytes), part); err != nil {
			return err
		}
		b.disks.add(len(part))
	}
	return nil
}

// fits believes no old figure that would refuse a blob.
func (b *Blobs) fits(ctx context.Context, size int64) bool {
	hasRoom := func() bool {
		used, limit := b.disks.figures()
		return limit == 0 || used+size <= limit/fullPercent*blobPercent
	}
	if _, limit := b.disks.figures(); b.disks.due(measureEvery) || limit == 0 || !hasRoom() {
		b.disks.read(ctx)
	}
	return hasRoom()
}

func (b *Blobs) putPart(ctx context.Context, subject string, part []byte) error {
	if err := b.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.writing.Release(1)
	time.Sleep(time.Until(b.restUntil))
	began := time.Now()
	err := b.conn.store.publish(ctx, subject, nil, part)
	b.restUntil = time.Now().Add(min(restFactor*time.Since(began), longestRest))
	return err
}

// Get returns a blob's parts up to the first that is missing, or fs.ErrNotExist if it has none.
func (b *Blobs) Get(ctx context.Context, tenant, key string) (io.ReadCloser, error) {
	r := &blobReader{fetch: func(part int64) ([]byte, error) { return b.part(ctx, partSubject(tenant, key, part)) }}
	if err := r.advance(); err != nil {
		return nil, err
	}
	if r.part.Len() == 0 {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(r), nil
}

// part asks any replica, since a part never changes, but only the leader can say that there is none.
func (b *Blobs) part(ctx context.Context, subject string) ([]byte, error) {
	reply, err := b.conn.call(ctx, b.conn.api("DIRECT.GET", streamBlobs), encodeQuery(map[string]any{"last_by_subj": subject}))
	if err == nil && len(reply.Data) > 0 {
		return reply.Data, nil
	}
	m, err := b.conn.store.last(ctx, streamBlobs, subject)
	return m.Data, err
}

// Has reports whether a blob has as many parts as its size needs.
func (b *Blobs) Has(ctx context.Context, tenant, key string, size int64) (bool, error) {
	parts, err := b.subjects(ctx, join(prefixBlob, tenant, key, "*"))
	return len(parts) > 0 && int64(len(parts)) == (size+blobPartBytes-1)/blobPartBytes, err
}

// Delete removes whatever parts a blob has.
func (b *Blobs) Delete(ctx context.Context, tenant, key string) error {
	return b.conn.store.purgeSubjects(ctx, streamBlobs, join(prefixBlob, tenant, key, "*"))
}

// List returns each of a tenant's keys that has any part.
func (b *Blobs) List(ctx context.Context, tenant string) ([]string, error) {
	prefix := join(prefixBlob, tenant, "")
	parts, err := b.subjects(ctx, prefix+"*.*")
	keys := map[string]bool{}
	for subject := range parts {
		key, _, _ := strings.Cut(strings.TrimPrefix(subject, prefix), ".")
		keys[key] = true
	}
	return slices.Sorted(maps.Keys(keys)), err
}

func (b *Blobs) subjects(ctx context.Context, filter string) (subjects map[string]uint64, err error) {
	err = b.conn.persist(ctx, "list blobs", func(ctx context.Context) error {
		stream, err := b.conn.js.Stream(ctx, streamBlobs)
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil {
			subjects = info.State.Subjects
		}
		return err
	})
	return subjects, err
}

// A blobReader holds one part at a time.
type blobReader struct {
	fetch func(part int64) ([]byte, error)
	next  int64
	part  bytes.Reader
}

func (r *blobReader) advance() error {
	data, err := r.fetch(r.next)
	if err == nil {
		r.part.Reset(data)
		r.next++
	}
	return err
}

func (r *blobReader) Read(p []byte) (int, error) {
	if r.part.Len() == 0 && r.part.Size() == blobPartBytes { // a shorter one is the last
		if err := r.advance(); err != nil {
			return 0, err
		}
	}
	return r.part.Read(p)
}
