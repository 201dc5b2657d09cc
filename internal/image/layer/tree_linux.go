package layer

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

// DiskUsage is diskusage.Of for folders whose files belong to any of the ids.
func (ids IDs) DiskUsage(ctx context.Context, folders ...string) (int64, error) {
	usage, err := ids.measure(ctx, folders...)
	return usage.Bytes, err
}

func (ids IDs) measure(ctx context.Context, folders ...string) (Usage, error) {
	usage, err := measureHere(ctx, folders)
	if ids.needsChild(err) {
		usage, err = ids.runOn(ctx, doMeasure, folders...)
	}
	switch {
	case err != nil:
		return Usage{}, err
	case usage.TooDeep:
		return Usage{Bytes: diskusage.Unbounded}, nil
	}
	return Usage{Bytes: min(usage.Total[diskusage.Bytes], diskusage.Unbounded), Entries: usage.Total[diskusage.Inodes]}, nil
}

func measureHere(ctx context.Context, folders []string) (diskusage.Usage, error) {
	return diskusage.Measure(ctx, folders, nil, time.Time{})
}

// Remove is archive.RemovePath for a tree whose files belong to any of the ids.
func (ids IDs) Remove(ctx context.Context, path string) error {
	err := archive.RemovePath(path)
	if ids.needsChild(err) {
		_, err = ids.runOn(ctx, doRemove, path)
	}
	return err
}

// Empty is archive.Empty for a folder whose files belong to any of the ids.
func (ids IDs) Empty(ctx context.Context, folder string) error {
	err := archive.Empty(folder)
	if ids.needsChild(err) {
		_, err = ids.runOn(ctx, doEmpty, folder)
	}
	return err
}

// needsChild reports whether a process in the namespace may succeed where the worker failed.
func (ids IDs) needsChild(err error) bool {
	return !ids.privileged && errors.Is(err, fs.ErrPermission)
}

func (ids IDs) runOn(ctx context.Context, do action, paths ...string) (diskusage.Usage, error) {
	t := task{Do: do}
	for _, path := range paths {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return diskusage.Usage{}, err
		}
		t.Paths = append(t.Paths, absolute)
	}
	r, err := ids.run(ctx, t)
	return r.Usage, err
}
