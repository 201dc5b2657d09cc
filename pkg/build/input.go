package build

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxTextBytes bounds a Dockerfile, and a .dockerignore.
const maxTextBytes = 1 << 20

// Folder is Run with a local folder as the context. dockerfile is a local path, and empty means the folder's Dockerfile.
// One that is not found from the working directory is looked for in the folder.
// A file beside it, with ".dockerignore" added to its name, takes the place of the folder's own.
func Folder(ctx context.Context, c *client.Client, folder, dockerfile string, o Options) (*client.Snapshot, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, wire.Errorf(wire.CodeLocalIO, "open the build's context: %v", err)
	}
	defer root.Close()
	if _, err := os.Stat(dockerfile); err != nil && !filepath.IsAbs(dockerfile) {
		dockerfile = filepath.Join(folder, cmp.Or(dockerfile, "Dockerfile"))
	}
	file, err := os.Open(dockerfile)
	if err != nil {
		return nil, wire.Errorf(wire.CodeLocalIO, "read the Dockerfile: %v", err)
	}
	defer func() { _ = file.Close() }()
	o.Context, o.Dockerfile = root.FS(), file
	if ignore, err := os.Open(dockerfile + ".dockerignore"); err == nil {
		defer ignore.Close()
		o.Ignore = ignore
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, wire.Errorf(wire.CodeLocalIO, "%v", err)
	}
	return Run(ctx, c, o)
}

// read makes the plan, and the view of the context that .dockerignore leaves.
func read(o Options) (*plan, buildcopy.Source, error) {
	source := buildcopy.Source{FS: o.Context}
	dockerfile, err := readText(o.Dockerfile, o.Context, "Dockerfile")
	if err != nil {
		return nil, source, err
	}
	ignore, err := readText(o.Ignore, o.Context, ".dockerignore")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, source, err
	}
	if source.Hidden, err = hiddenBy(ignore); err != nil {
		return nil, source, fmt.Errorf(".dockerignore: %w", err)
	}
	p, err := newPlan(dockerfile, o.Args, o.Target)
	return p, source, err
}

// readText reads r, or else the named file. Line ends become LF, since a CR in a heredoc would reach the shell.
func readText(r io.Reader, files fs.FS, name string) ([]byte, error) {
	if r == nil {
		file, err := files.Open(name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		r = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxTextBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", name, err)
	}
	if len(text) > maxTextBytes {
		return nil, wire.Errorf(wire.CodeTooLarge, "the %s is over the limit of 1 MiB", name)
	}
	lineEnd := "\r\n"
	if !bytes.Contains(text, []byte("\n")) { // or a .dockerignore would be one pattern, and hide nothing
		lineEnd = "\r"
	}
	return bytes.ReplaceAll(text, []byte(lineEnd), []byte("\n")), nil
}

func hiddenBy(dockerignore []byte) (func(name string) (hidden, whole bool), error) {
	patterns, err := ignorefile.ReadAll(bytes.NewReader(dockerignore))
	if err != nil {
		return nil, err
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, err
	}
	return func(name string) (hidden, whole bool) {
		if name == "." {
			return false, false
		}
		hidden, err := matcher.MatchesOrParentMatches(name)
		hidden = hidden || err != nil // a pattern that cannot be judged lets nothing through
		return hidden, hidden && !matcher.Exclusions()
	}, nil
}
