//go:build !linux

package changes

import (
	"context"
	"errors"
	"io"
)

// Pack needs Linux.
func Pack(context.Context, io.Writer, Tree, Index) (Packed, error) {
	return Packed{}, errors.ErrUnsupported
}

// Scan needs Linux.
func Scan(context.Context, Tree) (Index, error) { return nil, errors.ErrUnsupported }

// Unpack needs Linux.
func Unpack(context.Context, io.Reader, Tree) error { return errors.ErrUnsupported }
