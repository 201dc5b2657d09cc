package client

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// localFiles is this machine's side of a Put or a Get.
type localFiles struct {
	source string    // of a Put
	read   time.Time // when the Put began to read it

	destination string // of a Get
	name        string // the last element of the Get's path
	force       bool

	copies copyLog
}

// An upload notes a Put of local files that has completed.
type upload struct {
	plain
	localFiles
}

func (u upload) deliver(_ *wire.Result, result *Result) error {
	if !result.Repeated {
		u.copies.note(u.source, u.read)
	}
	return nil
}

// omitUnservedTime sends a put without its time while any worker would refuse that, as during an upgrade.
func omitUnservedTime(r *wire.ExecutionRequest, adverts []*wire.Advert) {
	if r.File != nil && slices.ContainsFunc(adverts, func(a *wire.Advert) bool { return a.Protocol < wire.Protocol6 }) {
		r.File.Modified = 0
	}
}

// attachFiles ties a request to this machine's side of it: its input, or where its output goes.
func (t *Task) attachFiles(r *wire.ExecutionRequest, action Action, o Options) (err error) {
	switch {
	case action.local == noPath:
		return wire.Errorf(wire.CodeInvalidRequest, "the local path is empty")
	case o.Stdin != nil && !slices.Contains([]wire.Op{wire.OpRun, wire.OpCode, wire.OpShell, wire.OpForward}, r.Op):
		return wire.Errorf(wire.CodeInvalidRequest, "%s does not take stdin", r.Op)
	case r.Op == wire.OpGet && action.local != "":
		if o.Detach {
			return wire.Errorf(wire.CodeInvalidRequest, "a get cannot be detached: nobody would receive the file")
		}
		t.files = localFiles{destination: action.local, name: path.Base(r.Path), force: o.Force, copies: t.client.copyLog(r)}
	case r.Op == wire.OpPut:
		read := time.Now()
		err = t.attachContent(r, action)
		if action.local != "" {
			t.files = localFiles{source: action.local, read: read, copies: t.client.copyLog(r)}
		}
	case o.Stdin != nil:
		err = t.attachStdin(r, o.Stdin, o.Detach)
	}
	if os.IsNotExist(err) {
		return wire.AsError(err, wire.CodeNotFound)
	}
	if err != nil {
		return wire.AsError(err, wire.CodeInvalidRequest)
	}
	if r.StreamInput = t.input != nil; r.StreamInput && o.Detach {
		return wire.Errorf(wire.CodeTooLarge, "a detached request's input must fit in it, and the limit is %d KiB", wire.MaxInlineBytes>>10)
	}
	return nil
}

// attachStdin puts input that is known to be short in the request, and streams any other.
func (t *Task) attachStdin(r *wire.ExecutionRequest, stdin io.Reader, detach bool) error {
	size, known := sizeOf(stdin)
	if size > wire.MaxFileBytes {
		return errTooLarge("stdin")
	}
	if (known || detach) && r.Op != wire.OpShell {
		start, err := io.ReadAll(io.LimitReader(stdin, wire.MaxInlineBytes+1))
		if err != nil {
			return fmt.Errorf("read stdin: %w", err)
		}
		if len(start) <= wire.MaxInlineBytes {
			r.Input = start
			return nil
		}
		stdin = io.MultiReader(bytes.NewReader(start), stdin)
	}
	t.input = func() (io.ReadCloser, error) { return io.NopCloser(stdin), nil }
	return nil
}

// sizeOf reports whether reading r cannot block, and then about how much it holds.
func sizeOf(r io.Reader) (int64, bool) {
	switch r := r.(type) {
	case interface{ Len() int }:
		return int64(r.Len()), true
	case *os.File:
		if info, err := r.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size(), true
		}
	}
	return 0, false
}

// attachContent reads a put's content once for its hash, which the request
// must carry. Unless it is short, it is read again as it is sent.
func (t *Task) attachContent(r *wire.ExecutionRequest, action Action) error {
	open := func() (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(action.content, 0, action.content.Size())), nil
	}
	var content wire.Content
	if action.local == "" {
		content = *r.File
	} else {
		info, err := os.Stat(action.local)
		switch {
		case err != nil:
			return err
		case info.IsDir():
			open = func() (io.ReadCloser, error) { return openFolder(action.local) }
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is neither a file nor a folder", action.local)
		case info.Size() > wire.MaxFileBytes:
			return errTooLarge(action.local)
		default:
			open = func() (io.ReadCloser, error) { return os.Open(action.local) }
			if inside, _ := wire.WorkspacePath(r.Path); r.Path != "" && inside == "." || strings.HasSuffix(r.Path, "/") {
				r.Path = path.Join(r.Path, filepath.Base(action.local))
			}
		}
		content = wire.Content{Folder: info.IsDir(), Mode: uint32(info.Mode().Perm()), Modified: wire.ModifiedAt(info.ModTime())}
	}

	source, err := open()
	if err != nil {
		return err
	}
	defer source.Close()
	hash := wire.NewContentHash()
	start, err := io.ReadAll(io.LimitReader(io.TeeReader(source, hash), wire.MaxInlineBytes))
	if err != nil {
		return err
	}
	rest, err := io.CopyBuffer(hash, io.LimitReader(source, wire.MaxFileBytes), make([]byte, 256<<10))
	if err != nil {
		return err
	}
	if content.Size, content.Hash = int64(len(start))+rest, wire.Digest(hash.Sum(nil)); content.Size > wire.MaxFileBytes {
		return errTooLarge("the file or folder")
	}
	if r.File = &content; rest == 0 {
		r.Input = start
	} else {
		t.input, t.inputSize = open, content.Size
	}
	return nil
}

// openFolder returns a folder's archive, which is the same each time if the folder is.
func openFolder(name string) (io.ReadCloser, error) {
	root, err := os.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() { // ends when r is closed, if not before
		defer root.Close()
		w.CloseWithError(archive.Pack(w, root))
	}()
	return r, nil
}

func errTooLarge(what string) error {
	return wire.Errorf(wire.CodeTooLarge, "%s is over the limit of %d bytes (1 GiB)", what, wire.MaxFileBytes)
}
