//go:build !linux

package diskspace

import (
	"errors"
	"os"
)

func allocate(string, int64) (*os.File, error) { return nil, errors.ErrUnsupported }
