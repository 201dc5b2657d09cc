//go:build !linux

package volume

import "errors"

func withOverlay([]string, string, int, func(string) error) error { return errors.ErrUnsupported }

func syncDisk(string) error { return errors.ErrUnsupported }
