package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// Settle checks the settings that every Backend needs, makes the state
// directory, and returns the settings with real, absolute paths for both.
func Settle(settings providers.Settings) (providers.Settings, error) {
	if settings.Decode != nil {
		if err := settings.Decode(&struct{}{}); err != nil {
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
	if settings.Guest == "" {
		return settings, errors.New("the path of the guest program is not set")
	}
	if settings.Guest, err = RealPath(settings.Guest); err != nil {
		return settings, fmt.Errorf("find the guest program, which make build puts beside the worker: %w", err)
	}
	return settings, nil
}

// RealPath returns an existing path as an absolute one without symlinks.
func RealPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
