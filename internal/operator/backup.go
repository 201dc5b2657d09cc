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

// BackUp saves the fleet's streams into a folder that is new or empty: all of them, or none. It returns their size.
func BackUp(ctx context.Context, f *Fleet, dir string) (bytes int64, err error) {
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return 0, fmt.Errorf("%s is not empty, and a back-up is not written over; name a new folder", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	m := manifest{Format: backupFormat, Fleet: f.identity.Trust.Root().String(), Taken: time.Now().UTC(), Files: map[string]string{}}
	defer func() {
		for name := range m.Files {
			if err != nil {
				_ = os.Remove(filepath.Join(dir, name)) // without a manifest, what is left is refused
			}
		}
	}()
	m.Streams, err = f.conn.Streams().Save(ctx, func(name string, fill func(io.Writer) error) error {
		size, err := m.addFile(dir, name, fill)
		bytes += size
		return err
	})
	if err != nil {
		return 0, err
	}
	if err := m.backup(dir).Check(); err != nil {
		return 0, fmt.Errorf("the back-up could not be read back: %w", err)
	}
	return bytes, m.write(dir, f.issuer)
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
	done, err := f.conn.Streams().Restore(ctx, m.backup(dir))
	if err == nil {
		err = restoreAccounts(ctx, f, m.backup(dir), done.Nodes)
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
