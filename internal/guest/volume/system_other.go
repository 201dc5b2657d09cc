//go:build !linux

package volume

import (
	"errors"
	"io"
)

func (Volume) unpackConfined(bool, io.Reader) error { return errors.ErrUnsupported }

func withOverlay([]string, func(string) error) error { return errors.ErrUnsupported }

func syncDisk(string) error { return errors.ErrUnsupported }
