package queue

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
)

// Revocations is a worker's own copy of the records of revoked keys. A back-up lacks those that came after it, so the workers bring them back.
type Revocations struct {
	// Path is its file. Without one the worker keeps no copy. It must be set before the node runs.
	Path string

	conn   *Conn
	wake   signal
	sealed map[string][]byte // by subject
	after  uint64            // how far the stream has been read
	dirty  bool
}

// restate stores each revocation that the fleet has lost. It comes before the node serves.
func (r *Revocations) restate(ctx context.Context) error {
	if r.Path == "" {
		return nil
	}
	kept := map[string][]byte{}
	data, err := os.ReadFile(r.Path)
	if err == nil {
		kept, err = decodeRevocations(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.conn.log.Warn().Err(err).Str("file", r.Path).Msg("could not read the copy of the revoked keys, and will write it again")
	}
	r.sealed = map[string][]byte{}
	if err := r.read(ctx, kept); err != nil {
		return err
	}
	marked := map[string]bool{}
	for subject, sealed := range kept {
		key, _ := r.conn.Directory().openKey(sealed)
		if r.sealed[subject] != nil || key == nil { // the state directory may have served another fleet
			continue
		}
		if key.Tenant != "" && !marked[key.Tenant] {
			marked[key.Tenant] = true
			r.conn.log.Warn().Str("event", "revoked_again").Str("tenant", key.Tenant).Msg("the fleet had lost the revocation of a key")
		}
		if err := r.conn.Directory().PutKey(ctx, sealed); err != nil {
			return err
		}
		r.sealed[subject] = sealed
	}
	for tenant := range marked {
		if err := r.conn.store.publish(ctx, join(prefixStaleAccount, tenant), nil, yesOrNo(true)); err != nil {
			return err
		}
	}
	r.save()
	return nil
}

// read takes in the revocations that are new in the stream. Those that equal a known one need no check.
func (r *Revocations) read(ctx context.Context, known map[string][]byte) error {
	return r.conn.store.scan(ctx, streamControl, prefixKey+".*", r.after, func(m stored) bool {
		r.after = m.Seq
		if len(m.Data) > 0 && slices.Equal(known[m.Subject], m.Data) {
			r.sealed[m.Subject] = m.Data
		} else if key, _ := r.conn.Directory().openKey(m.Data); key != nil && key.Revoked {
			r.sealed[m.Subject], r.dirty = m.Data, true
		}
		return true
	})
}

// follow reads on at each change, and now and then since word of one can be lost.
func (r *Revocations) follow(ctx context.Context) error {
	for r.Path != "" && r.wake.wait(ctx, 10*renewEvery) {
		_ = r.read(ctx, nil) // it fails only as ctx ends
		r.save()
		sleep(ctx, time.Duration(len(r.sealed))*100*time.Microsecond) // a long file is written less often
	}
	return nil
}

// save tries again at its next call, if it fails.
func (r *Revocations) save() {
	if !r.dirty {
		return
	}
	var text []byte
	for _, subject := range slices.Sorted(maps.Keys(r.sealed)) {
		text = fmt.Appendf(text, "%s %s\n", subject, base64.StdEncoding.EncodeToString(r.sealed[subject]))
	}
	err := statedir.Write(r.Path, text)
	r.dirty = err != nil
	if err != nil {
		r.conn.log.Warn().Err(err).Msg("could not save the copy of the revoked keys")
	}
}

// decodeRevocations keeps the lines that it can read.
func decodeRevocations(data []byte) (kept map[string][]byte, err error) {
	kept = map[string][]byte{}
	for line := range strings.Lines(string(data)) {
		subject, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		sealed, failure := base64.StdEncoding.DecodeString(text)
		kept[subject], err = sealed, cmp.Or(err, failure)
	}
	return kept, err
}

// MendAccounts calls push for each tenant whose NATS account lacks a revocation that a worker has brought back. Only an operator can sign an account.
func (d Directory) MendAccounts(ctx context.Context, push func(tenant string) error) error {
	var stale []stored
	err := d.conn.store.scan(ctx, streamControl, prefixStaleAccount+".*", 0, func(m stored) bool {
		if len(m.Data) > 0 {
			stale = append(stale, m)
		}
		return true
	})
	for _, m := range stale {
		tenant, _ := m.under(prefixStaleAccount)
		if err = cmp.Or(err, push(tenant)); err == nil {
			_, _, err = d.conn.store.swap(ctx, write{stream: streamControl, subject: m.Subject, expect: m.Seq, ttl: tombstoneAge})
		}
	}
	return err
}
