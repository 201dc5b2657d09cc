package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// Settle checks the settings that every Backend needs, makes the state
// directory, and returns the settings with real, absolute paths for both.
// It decodes the provider's own keys into block.
func Settle(settings providers.Settings, block any) (providers.Settings, error) {
	if settings.Decode != nil {
		if err := settings.Decode(block); err != nil {
			return settings, err
		}
	}
	err := os.MkdirAll(settings.StateDir, 0o700)
	if err == nil {
		err = os.Chmod(settings.StateDir, 0o700)
	}
	if err == nil {
		settings.StateDir, err = RealPath(settings.StateDir)
	}
	if err != nil {
		return settings, fmt.Errorf("make the state directory: %w", err)
	}
	if mount := noExecMount(settings.StateDir); mount != "" {
		settings.Log.Warn().Str("event", "config_warning").Msgf("%s is mounted noexec and holds the sandboxes' files, so jobs cannot run "+
			"their own scripts or what they install; mount it with exec, or set SANDYARD_HOME to a folder elsewhere", mount)
	}
	if settings.Guest == "" {
		return settings, errors.New("the path of the guest program is not set")
	}
	if settings.Guest, err = RealPath(settings.Guest); err != nil {
		return settings, fmt.Errorf("find the guest program, which make build puts beside the worker: %w", err)
	}
	return settings, nil
}

// noExecMount returns where the mount that holds dir begins, if it runs no programs, and otherwise "".
func noExecMount(dir string) (mount string) {
	var own, here unix.Statfs_t
	if unix.Statfs(dir, &own) != nil {
		return ""
	}
	for dir != mount && unix.Statfs(dir, &here) == nil && here.Flags&noExecFlag != 0 && here.Fsid == own.Fsid {
		mount, dir = dir, filepath.Dir(dir)
	}
	return mount
}

// RealPath returns an existing path as an absolute one without symlinks.
func RealPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
