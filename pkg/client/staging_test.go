package client

import (
	"errors"
	"os"
	"testing"
	"time"
)

func TestRemoveAbandonedStaging(t *testing.T) {
	t.Parallel()
	root, err := os.OpenRoot(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	const old = unlockedStagingAge + time.Hour
	folders := map[string]struct {
		name               string
		age                time.Duration
		locked, held, kept bool
	}{
		"of a running download":      {name: newStagingName(), age: old, locked: true, held: true, kept: true},
		"of a killed download":       {name: newStagingName(), locked: true},
		"without a lock, and recent": {name: newStagingName(), age: unlockedStagingAge - time.Hour, kept: true},
		"without a lock, and old":    {name: newStagingName(), age: old},
		"of the user's own":          {name: stagingPrefix + "notes", age: old, kept: true},
	}
	for _, f := range folders {
		err := root.Mkdir(f.name, 0o700)
		if f.held {
			defer lockStaging(root, f.name).Close()
		} else if f.locked {
			err = errors.Join(err, lockStaging(root, f.name).Close())
		}
		if err = errors.Join(err, root.Chtimes(f.name, time.Time{}, time.Now().Add(-f.age))); err != nil {
			t.Fatal(err)
		}
	}
	removeAbandonedStaging(root)
	for what, f := range folders {
		if _, err := root.Stat(f.name); (err == nil) != f.kept {
			t.Errorf("a folder %s: %v, want kept = %v", what, err, f.kept)
		}
	}
}
