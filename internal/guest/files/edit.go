package files

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// O_NONBLOCK, or opening a FIFO would wait for a writer.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

func (w workspace) open(p string) (*os.File, error) {
	name, err := w.resolve(p, followLast)
	if err != nil {
		return nil, err
	}
	return w.OpenFile(name, readFlags, 0)
}

func (a anywhere) open(p string) (*os.File, error) {
	name, err := a.resolve(p, followLast)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(name, readFlags, 0)
}

// edit reads a file as a get does, and writes it as a put does. It tells out what it has replaced.
func edit(w operations, p string, e *wire.Edit, staging string, out io.Writer) error {
	if e == nil {
		return invalid("edit needs the old and the new text")
	}
	before, info, err := readText(w, p)
	if err != nil {
		return err
	}
	after, summary, err := replace(before, *e)
	if err != nil {
		refusal := wire.AsError(err, wire.CodeInternal)
		return wire.Errorf(refusal.Code, "%.200q was not changed: %s", p, refusal.Message)
	}
	written := NewMeter()
	_, _ = io.WriteString(written, after) // it is far below the limit
	content := &wire.Content{Size: written.Size, Hash: written.Digest()}
	if err := w.put(upload{path: p, want: content, in: strings.NewReader(after), edited: info}, staging); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, summary)
	return err
}

func readText(w operations, p string) (string, fs.FileInfo, error) {
	f, err := w.open(p)
	if err != nil {
		return "", nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", nil, err
	}
	if !info.Mode().IsRegular() {
		return "", nil, invalid("%.200q is not a file, so it cannot be edited", p)
	}
	text, err := io.ReadAll(io.LimitReader(f, wire.MaxEditBytes+1))
	if len(text) > wire.MaxEditBytes {
		return "", nil, wire.Errorf(wire.CodeTooLarge, "%.200q is over an edit's limit of %d MiB; change it with a command", p, wire.MaxEditBytes>>20)
	}
	return string(text), info, err
}
