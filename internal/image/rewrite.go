package image

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A rewriting returns the entries that take one's place. At most one is a file, which gets its content.
type rewriting func(changes.Entry) []changes.Entry

func unchanged(e changes.Entry) []changes.Entry { return []changes.Entry{e} }

// volumeFolders pairs each of a volume's folders with its place in an image.
var volumeFolders = [...]struct{ volume, image string }{{"home", "home/agent"}, {"tmp", "tmp"}, {"workspace", "workspace"}}

// moved returns an entry at or beneath one folder as the same one beneath another.
func moved(e changes.Entry, from, to string) (_ changes.Entry, ok bool) {
	move := func(name string) (string, bool) {
		rest, found := strings.CutPrefix(name, from)
		return to + rest, found && (rest == "" || rest[0] == '/')
	}
	if e.Path, ok = move(e.Path); ok && e.Kind == changes.HardLink {
		e.Target, ok = move(e.Target)
	}
	return e, ok
}

// volumeToImage is for all of a volume's layers in turn. It hides what the image has in those folders, as a volume does.
// A writable root keeps its own /tmp, and its home unless the volume has files there.
func volumeToImage(writableRoot bool) rewriting {
	covered := map[string]bool{"tmp": writableRoot}
	return func(original changes.Entry) []changes.Entry {
		for _, folder := range volumeFolders {
			e, ok := moved(original, folder.volume, folder.image)
			if !ok {
				continue
			}
			var before, after []changes.Entry
			isTop, cover := e.Path == folder.image && e.Kind == changes.Dir, []changes.Entry{{Kind: changes.Opaque, Path: folder.image}}
			switch {
			case covered[folder.volume], writableRoot && folder.volume == "home" && e.Path == folder.image:
			case isTop:
				after, covered[folder.volume] = cover, true
			default:
				before, covered[folder.volume] = cover, true
			}
			switch {
			case isTop && folder.volume == "home":
				before = []changes.Entry{{Kind: changes.Dir, Path: "home", Mode: 0o755, Modified: time.Unix(0, 0)}}
			case isTop && folder.volume == "tmp":
				e.Mode = 0o1777 // a container may run as any user
			}
			return slices.Concat(before, unchanged(e), after)
		}
		return nil
	}
}

func imageToVolume(original changes.Entry) []changes.Entry {
	for _, folder := range volumeFolders {
		if e, ok := moved(original, folder.image, folder.volume); ok {
			return unchanged(e)
		}
	}
	return nil
}

// rewrite writes a blob's entries as a plain tar, with only what changes.Reader lets through. It takes what they use from left.
func rewrite(ctx context.Context, w io.Writer, blob io.Reader, diffID digest.Digest, left *changes.Limits, change rewriting) error {
	if left.Bytes <= 0 || left.Entries <= 0 {
		return changes.ErrTooLarge
	}
	plain, err := changes.OpenBlob(blob, diffID, *left)
	if err != nil {
		return err
	}
	in, out, buffer := changes.NewReader(plain, *left), tar.NewWriter(w), make([]byte, 64<<10)
	for ctx.Err() == nil {
		original, err := in.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, plain) // the verdict on the digest comes last
			return errors.Join(err, out.Close())
		} else if err != nil {
			return err
		}
		left.Bytes, left.Entries = left.Bytes-original.Size, left.Entries-1
		for _, e := range change(original) {
			if err := out.WriteHeader(e.Header()); err != nil {
				return err
			}
			if e.Kind != changes.File {
				continue
			}
			if _, err := io.CopyBuffer(out, in, buffer); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// layerError gives a code to the fault of the layer at an index.
func layerError(index int, err error) error {
	switch {
	case wire.CodeOf(err) != "":
	case errors.Is(err, changes.ErrTooLarge):
		return tooLarge("layer %d: %.300v", index+1, err)
	case errors.Is(err, changes.ErrDigest), errors.Is(err, changes.ErrInvalid):
		return invalid("layer %d: %.300v", index+1, err)
	}
	return err
}

// piped returns what write writes, and then its error. Close waits for it to return.
func piped(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	p := pipe{r, make(chan struct{})}
	go func() {
		defer close(p.done)
		w.CloseWithError(write(w))
	}()
	return p
}

type pipe struct {
	*io.PipeReader
	done chan struct{}
}

func (p pipe) Close() error {
	err := p.PipeReader.Close()
	<-p.done
	return err
}
