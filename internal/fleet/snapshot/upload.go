package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxLayers is the most that one snapshot has, and maxNewBytes the most that it adds, compressed.
	maxLayers   = 512
	maxNewBytes = 32 << 30
	// readsAtOnce bounds the layers that one upload looks up side by side.
	readsAtOnce = 8
)

var errSuperseded = wire.Errorf(wire.CodeFleetUnavailable, "the snapshot's upload stalled, and was given up or taken over; try again")

// An upload makes one snapshot. It is a providers.LayerWriter, and safe for concurrent use.
//
// Its record is stored first as one that only pins layers, and each later version replaces the one before. So no
// collector deletes what it relies on, it cannot finish once it has been given up, and no finished record can be put back.
type upload struct {
	service *Service
	layers  layers
	// exempt says that no quota applies. Otherwise quota is the tenant's, or zero, and taken what its requests and results use.
	exempt       bool
	quota, taken int64
	spooled      atomic.Int64
	attempt      string

	mu     sync.Mutex
	row    row[Record]
	spools map[wire.SHA256]*os.File
	reused map[wire.SHA256]bool
}

func newUpload(s *Service, at row[Record], exempt bool) *upload {
	return &upload{
		service: s, layers: layers{s, at.tenant}, exempt: exempt, attempt: rand.Text(),
		row: at, spools: map[wire.SHA256]*os.File{}, reused: map[wire.SHA256]bool{},
	}
}

// run stores the record that fill returns, after its layers. It takes the place of any earlier attempt.
func (u *upload) run(ctx context.Context, owner Owner, id string, fill func() (*Record, error)) error {
	if err := u.admit(ctx); err != nil {
		return err
	}
	defer u.close(ctx)
	won, err := u.row.swap(ctx, u.service.index, &Record{Owner: owner, ID: id, Upload: u.attempt, Exempt: u.exempt, Changed: u.service.now()})
	if err != nil {
		return err
	}
	if !won {
		return errSuperseded
	}
	var renewer conc.WaitGroup
	defer renewer.Wait()
	renewing, stop := context.WithCancel(ctx)
	defer stop()
	renewer.Go(func() { u.renew(renewing) })

	record, err := fill()
	if err != nil {
		return err
	}
	added, err := u.store(ctx, record.Layers())
	if err != nil {
		return err
	}
	record.Added, record.Changed = cmp.Or(record.Added, added), u.service.now() // one from a back-up keeps its own
	return u.save(ctx, func(r *Record) { *r = *record })
}

// admit refuses at once what could only be refused later.
func (u *upload) admit(ctx context.Context) (err error) {
	if u.exempt {
		return nil
	}
	if u.quota, u.taken, err = u.service.index.Quota(ctx, u.row.tenant); err != nil {
		return err
	}
	return u.checkQuota(ctx, 1)
}

const howToMakeRoom = "`submit snapshot rm` and `submit snapshot prune --cache` make room"

// checkQuota counts what all uploads have pinned, so two that race cannot both take the last of the room.
func (u *upload) checkQuota(ctx context.Context, more int) error {
	if u.exempt {
		return nil
	}
	usage, err := u.service.Usage(ctx, u.layers.tenant)
	switch {
	case err != nil:
		return err
	case usage.Snapshots+more > u.service.maxSnapshots:
		return queue.OverQuota("the tenant has reached the limit of %d snapshots; "+howToMakeRoom, u.service.maxSnapshots)
	case u.quota > 0 && usage.Bytes+u.taken > u.quota:
		return u.overQuota()
	}
	return nil
}

func (u *upload) overQuota() error {
	return queue.OverQuota("the snapshot does not fit in the tenant's quota of %d stored bytes, and nothing was stored; "+howToMakeRoom, u.quota)
}

// renew keeps a slow upload from being taken for a dead one.
func (u *upload) renew(ctx context.Context) {
	ticker := time.NewTicker(u.service.renewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = u.save(ctx, func(*Record) {}) // the next save meets the same failure
		case <-ctx.Done():
			return
		}
	}
}

// save changes the record, if it is still this attempt's. A write may lose to one that only signed it again.
func (u *upload) save(ctx context.Context, change func(*Record)) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.unfinished() {
		next := *u.row.value
		next.Changed = u.service.now()
		change(&next)
		if won, err := u.row.swap(ctx, u.service.index, &next); won || err != nil {
			return err
		}
	}
	return errSuperseded
}

// unfinished needs mu.
func (u *upload) unfinished() bool { return u.row.value != nil && u.row.value.Upload == u.attempt }

// Add compresses a plain tar of changes. It is uploaded when the snapshot is complete.
func (u *upload) Add(ctx context.Context, tar io.Reader) (wire.Layer, error) {
	file, err := newSpool(u.service.options.SpoolDir)
	if err != nil {
		return wire.Layer{}, err
	}
	layer, err := compress(ctx, file, tar, u.grow)
	if err != nil {
		_ = file.Close()
		return wire.Layer{}, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if earlier := u.spools[layer.Digest]; earlier != nil {
		_ = earlier.Close()
	}
	u.spools[layer.Digest] = file
	return layer, nil
}

// grow does not go by the room that is left, since the tenant may turn out to have these bytes already.
func (u *upload) grow(bytes int64) error {
	switch total := u.spooled.Add(bytes); {
	case u.quota > 0 && total > u.quota:
		return u.overQuota()
	case total > maxNewBytes:
		return wire.Errorf(wire.CodeTooLarge, "the snapshot's new layers are over the limit of %d GiB, compressed", maxNewBytes>>30)
	}
	return nil
}

// Reuse keeps earlier layers for this snapshot too. It reports false if one of them is gone.
func (u *upload) Reuse(ctx context.Context, layers []wire.Layer) (bool, error) {
	if len(layers) == 0 {
		return true, nil
	}
	if err := u.save(ctx, func(r *Record) { r.Pinned = slices.Concat(r.Pinned, layers) }); err != nil {
		return false, err
	}
	lookUps := pool.NewWithResults[bool]().WithErrors().WithFirstError().WithMaxGoroutines(readsAtOnce)
	for _, layer := range layers {
		lookUps.Go(func() (bool, error) { return u.reuse(ctx, layer) })
	}
	found, err := lookUps.Wait()
	return err == nil && !slices.Contains(found, false), err
}

// reuse needs the layer to be pinned.
func (u *upload) reuse(ctx context.Context, layer wire.Layer) (found bool, err error) {
	u.mu.Lock()
	found = u.reused[layer.Digest] || u.spools[layer.Digest] != nil
	u.mu.Unlock()
	if found {
		return true, nil
	}
	found, err = u.layers.reuse(ctx, layer)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reused[layer.Digest] = found && err == nil
	return found, err
}

// store sees that the store has each of the snapshot's layers, and returns how many bytes were new to it. No Add may run beside it.
func (u *upload) store(ctx context.Context, layers []wire.Layer) (added int64, err error) {
	if len(layers) > maxLayers {
		return 0, wire.Errorf(wire.CodeTooLarge, "the snapshot has %d layers; the limit is %d", len(layers), maxLayers)
	}
	if err := u.save(ctx, func(r *Record) { r.Pinned = layers }); err != nil {
		return 0, err
	}
	if err := u.checkQuota(ctx, 0); err != nil {
		return 0, err
	}
	for _, layer := range layers {
		if file := u.spools[layer.Digest]; file != nil {
			isNew, err := u.layers.put(ctx, layer, file)
			if err != nil {
				return 0, err
			}
			if isNew {
				added += layer.Size
			}
			continue
		}
		found, err := u.reuse(ctx, layer)
		if err != nil {
			return 0, err
		}
		if !found {
			return 0, u.layers.broken(layer, "missing")
		}
	}
	return added, nil
}

// close gives back at once the room that a failed upload had taken.
func (u *upload) close(ctx context.Context) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, file := range u.spools {
		_ = file.Close()
	}
	if u.unfinished() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		_, _ = u.row.swap(ctx, u.service.index, nil)
	}
}
