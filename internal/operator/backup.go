package operator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

const (
	// rejoinTimeout is how long a restore waits for workers that were left running.
	rejoinTimeout = 8 * time.Second
	// finishTimeout bounds the steps that follow the streams.
	finishTimeout = 10 * time.Minute
)

// Saved says what a back-up did.
type Saved struct {
	Bytes int64
	// Lacks names each snapshot that was left out because it is damaged in the fleet.
	Lacks []string
}

// BackUp saves the fleet's streams and snapshots into a folder that is new or empty: all of them, or none.
func BackUp(ctx context.Context, f *Fleet, dir string) (done Saved, err error) {
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return Saved{}, fmt.Errorf("%s is not empty, and a back-up is not written over; name a new folder", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Saved{}, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Saved{}, err
	}
	m := manifest{Format: backupFormat, Fleet: f.identity.Trust.Root().String(), Taken: time.Now().UTC(), Files: map[string]string{}}
	defer func() {
		for name := range m.Files {
			if err != nil {
				_ = os.Remove(filepath.Join(dir, name)) // without a manifest, what is left is refused
			}
		}
	}()
	put := func(name string, fill func(io.Writer) error) error {
		size, err := m.addFile(dir, name, fill)
		done.Bytes += size
		return err
	}
	if m.Streams, err = f.conn.Streams().Save(ctx, put); err != nil {
		return Saved{}, err
	}
	// Snapshots come after the sessions' records, so that the back-up has each one that those name.
	if m.SnapshotIndex, done.Lacks, err = f.Snapshots().save(ctx, put); err != nil {
		return Saved{}, fmt.Errorf("save the snapshots: %w", err)
	}
	if err := m.backup(dir).Check(); err != nil {
		return Saved{}, fmt.Errorf("the back-up could not be read back: %w", err)
	}
	return done, m.write(dir, f.issuer)
}

// A Restored says what a restore did.
type Restored struct {
	queue.Restored
	Taken time.Time
}

// Restore gives the fleet back what a back-up has and it has lost. It checks all of the back-up first, and can be repeated.
func Restore(ctx context.Context, f *Fleet, dir string) (Restored, error) {
	m, err := readManifest(dir, f.identity.Trust.Root().String(), f.issuer)
	if err == nil {
		err = m.backup(dir).Check()
	}
	if err != nil {
		return Restored{}, fmt.Errorf("%s cannot be restored, and nothing was changed: %w", dir, err)
	}
	backup := m.backup(dir)
	backup.RestoreSnapshots = func(ctx context.Context, tenant string, lost bool) error {
		if m.Files[recordsFile(tenant)] == "" { // a file that the manifest does not vouch for is never read
			return nil
		}
		return f.Snapshots().restore(ctx, savedLayers{backup.Open, tenant}, lost)
	}
	done, err := f.conn.Streams().Restore(ctx, backup)
	if err == nil {
		err = restoreAccounts(ctx, f, backup, done.Nodes)
	}
	if err != nil {
		return Restored{}, fmt.Errorf("the restore is not complete; mend the cause, and run it again: %w", err)
	}
	return Restored{done, m.Taken}, nil
}

// restoreAccounts gives the servers the accounts, once the workers have brought back the revocations that the back-up lacks.
func restoreAccounts(ctx context.Context, f *Fleet, backup queue.Backup, nodes []string) error {
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	rejoining, stop := context.WithTimeout(ctx, rejoinTimeout)
	defer stop()
	_ = f.conn.Nodes().Await(rejoining, func(workers []queue.Worker) bool { // one that comes later leaves a note for the next command
		return !slices.ContainsFunc(nodes, func(node string) bool {
			return !slices.ContainsFunc(workers, func(w queue.Worker) bool { return w.Node == node && w.Advert != nil })
		})
	})
	if err := f.Revocations().signRestoredAgain(ctx, backup); err != nil {
		return err
	}
	if err := f.accounts().pushAll(ctx); err != nil {
		return err
	}
	keys, err := f.Keys().List(ctx, Whose{})
	if slices.ContainsFunc(keys, func(k queue.Key) bool {
		r := f.issuer.Describe(*k.KeyRecord)
		return r.MayConnect() && !r.NamesNATSUser()
	}) {
		return errors.New("your credentials cannot tell the NATS accounts of the first release's agents; use an operator's file from `yardctl init --root-secret`")
	}
	return err
}
