package changes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// hostErrors are no fault of a layer's.
var hostErrors = []error{unix.ENOSPC, unix.EDQUOT, unix.EIO, unix.EROFS, unix.ENOMEM, unix.ENFILE, unix.EMFILE}

// Unpack applies one layer, a plain tar that nobody vouches for, to the folders of a tree.
// It passes over what belongs in none of them, and stops reading at the tar's end marker.
// After an error the folders hold part of the layer.
//
// A symlink on the way to an entry is resolved as if its Folder were the root of the file system.
// Blocks of zeros become holes.
func Unpack(ctx context.Context, r io.Reader, tree Tree) error {
	in := NewReader(r, tree.Limits)
	err := unpack(ctx, in, tree)
	is := func(known error) bool { return errors.Is(err, known) }
	switch {
	case err == nil:
		return nil
	case in.source.Err != nil:
		return in.source.Err
	case ctx.Err() != nil, is(ErrInvalid), is(ErrTooLarge), slices.ContainsFunc(hostErrors, is):
		return err
	}
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}

func unpack(ctx context.Context, in *Reader, tree Tree) (err error) {
	appliers, buffer := map[string]*applier{}, make([]byte, bufferBytes)
	for _, folder := range tree.Folders {
		c, openErr := openCursor(folder.Path, toWrite)
		if openErr != nil {
			return openErr
		}
		a := &applier{at: c, tree: tree, in: in, buffer: buffer, written: map[string]bool{}}
		defer func() { err = errors.Join(err, a.finish(), c.close()) }()
		appliers[folder.Name] = a
	}
	for ctx.Err() == nil {
		e, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := route(ctx, appliers, e); err != nil {
			return failedAt(e.Path, err)
		}
	}
	return context.Cause(ctx)
}

// route gives an entry to the applier of its folder, with its paths starting there.
func route(ctx context.Context, appliers map[string]*applier, e Entry) error {
	if whole := appliers[""]; whole != nil {
		if e.Path == "." && e.Kind != Opaque {
			return nil // the top is the caller's
		}
		return whole.apply(ctx, e)
	}
	if e.Path == "." && e.Kind == Opaque {
		for _, a := range appliers {
			if err := a.apply(ctx, e); err != nil {
				return err
			}
		}
	}
	top, rest, within := strings.Cut(e.Path, "/")
	a := appliers[top]
	if a == nil {
		return nil
	}
	e.Path = rest
	if !within {
		e.Path = "."
	}
	if e.Kind == HardLink {
		target, found := strings.CutPrefix(e.Target, top+"/")
		if !found {
			return fmt.Errorf("it is a hard link to a file outside %s", top)
		}
		e.Target = target
	}
	return a.apply(ctx, e)
}
