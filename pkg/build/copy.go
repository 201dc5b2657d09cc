package build

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"github.com/moby/go-archive/compression"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// copying is a COPY or an ADD, with its variables put in.
type copying struct {
	instructions.SourcesAndDest
	chown, chmod string
	// from is nil where the sources are in the context.
	from   *state
	unpack bool
}

func (b *builder) copy(ctx context.Context, now *state, c copying) error {
	to := buildcopy.Destination{Path: now.absolute(c.DestPath), Chown: c.chown, Chmod: c.chmod}
	if strings.HasSuffix(c.DestPath, "/") || path.Base(c.DestPath) == "." {
		to.Path += "/"
	}
	if c.from != nil && len(c.SourceContents) > 0 {
		return unsupported("a heredoc together with --from is not supported")
	}
	packed, err := newSpool(ctx)
	if err != nil {
		return err
	}
	defer packed.file.Close()

	var content any
	if c.from != nil {
		content = []any{c.from.snapshot, c.SourcePaths} // a snapshot never changes
	} else if content, err = b.packContext(packed, now, c); err != nil {
		return err
	}
	now.snapshot, err = b.sessions.step(ctx, now.snapshot, []any{"copy", to, content}, func(s *session) error {
		if c.from != nil {
			if err := b.packSnapshot(ctx, packed, c); err != nil {
				return err
			}
		}
		job := asRoot
		job.Stdin = packed.reader()
		_, err := s.help(ctx, to.Argv(), job)
		return err
	})
	return err
}

// packContext returns the hash of what it has packed.
func (b *builder) packContext(packed *spool, now *state, c copying) ([]byte, error) {
	lex, variables := shell.NewLex(b.plan.escape), now.variables()
	lex.SkipProcessQuotes = true
	if err := c.ExpandRaw(func(text string) (string, error) { return expandWith(lex, text, variables) }); err != nil {
		return nil, err
	}
	source := b.source
	if c.unpack {
		source.Decompress = compression.DecompressStream
	}
	out := bufio.NewWriterSize(packed, 64<<10)
	p := buildcopy.NewPacker(out)
	err := p.Pack(source, c.SourcePaths...)
	for _, heredoc := range c.SourceContents {
		err = cmp.Or(err, p.Text(heredoc.Path, heredoc.Data))
	}
	if err := cmp.Or(err, p.Close(), out.Flush()); err != nil {
		return nil, err
	}
	return hashWithoutTimes(packed.reader())
}

func (b *builder) packSnapshot(ctx context.Context, packed *spool, c copying) error {
	return b.sessions.with(ctx, client.Options{From: c.from.snapshot}, func(s *session) error {
		job := asRoot
		job.Stdout = packed
		_, err := s.help(ctx, buildcopy.PackArgv(c.SourcePaths), job)
		return err
	})
}

// hashWithoutTimes lets a fresh checkout of the same files use the cache.
func hashWithoutTimes(packed io.Reader) ([]byte, error) {
	hash := sha256.New()
	for in := tar.NewReader(packed); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return hash.Sum(nil), nil
		} else if err != nil {
			return nil, err
		}
		fmt.Fprintf(hash, "%c %q %q %o %d %d %d\n", h.Typeflag, h.Name, h.Linkname, h.Mode, h.Uid, h.Gid, h.Size)
		if _, err := io.Copy(hash, in); err != nil {
			return nil, err
		}
	}
}

// A spool holds one instruction's tar in a file with no name, so that what is sent is what was hashed.
type spool struct {
	file      *os.File
	size      int64
	cancelled func() error
}

func newSpool(ctx context.Context) (*spool, error) {
	file, err := os.CreateTemp("", "sandyard-build-")
	if err != nil {
		return nil, wire.Errorf(wire.CodeLocalIO, "%v", err)
	}
	_ = os.Remove(file.Name()) // at worst it stays
	return &spool{file: file, cancelled: ctx.Err}, nil
}

func (s *spool) Write(p []byte) (int, error) {
	if err := s.cancelled(); err != nil {
		return 0, err
	}
	s.size += int64(len(p))
	if s.size > wire.MaxFileBytes {
		return 0, wire.Errorf(wire.CodeTooLarge, "one instruction copies at most 1 GiB; split it, or add to .dockerignore")
	}
	return s.file.Write(p)
}

func (s *spool) reader() io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(s.file, 0, s.size), 64<<10)
}
