// Package files carries out file operations, confined to a workspace unless they
// say otherwise. It runs in a helper process that the guest starts like any other job.
package files

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Task is what the guest asks of the helper.
type Task struct {
	FileOp    stream.FileOp `msgpack:"file_op"`
	Workspace string        `msgpack:"workspace"`
	// Staging is the name, in StagingFolder, that an upload has until it is checked.
	Staging string `msgpack:"staging"`
	// Home is what ~ means, if it is known.
	Home string `msgpack:"home,omitempty"`
	// Dir is where a relative path starts. Empty means the workspace.
	Dir string `msgpack:"dir,omitempty"`
}

// Serve reads a Task from source, carries it out, and writes its stream.Exit to report.
func Serve(source, stdin io.Reader, stdout, report io.Writer) error {
	encoded, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	var task Task
	if err := wire.Unmarshal(encoded, &task); err != nil {
		return err
	}
	_, err = report.Write(wire.Marshal(task.Do(stdin, stdout)))
	return err
}

// Do carries t out.
func (t Task) Do(stdin io.Reader, stdout io.Writer) stream.Exit {
	root, err := os.OpenRoot(t.Workspace)
	if err != nil {
		return stream.ExitFor(explain(t.FileOp, err))
	}
	defer root.Close()
	op := t.placed()
	op.Path, op.To = workspace{root}.unescape(op.Path), workspace{root}.unescape(op.To)
	var w operations = workspace{root}
	if op.Anywhere {
		w = anywhere{
			workspace: workspace{root}, shared: op.Shared, fixed: []string{t.Workspace, cmp.Or(t.Home, "/"), cmp.Or(t.Dir, "/")},
			users: map[uint32]string{}, groups: map[uint32]string{},
		}
	}

	var got download
	sync := *cmp.Or(op.Sync, &wire.Sync{})
	switch op.Op { //nolint:exhaustive // the default is right for any other
	case wire.OpPut:
		err = w.put(upload{path: op.Path, want: op.Content, in: stdin, out: stdout, sync: sync}, t.Staging)
	case wire.OpEdit:
		err = edit(w, op.Path, op.Edit, t.Staging, stdout)
	case wire.OpGet:
		got, err = w.get(op.Path, recipient{out: stdout, answers: stdin, sync: sync})
	case wire.OpList:
		err = w.list(op.Path, stdout)
	case wire.OpStat:
		err = w.stat(op.Path, stdout)
	case wire.OpMkdir:
		err = w.mkdir(op.Path)
	case wire.OpMove:
		err = w.move(op.Path, op.To)
	case wire.OpRemove:
		err = w.remove(op.Path)
	default:
		err = invalid("%.40q is not a file operation", op.Op)
	}
	if err != nil {
		return stream.ExitFor(explain(op, err))
	}
	return stream.Exit{Status: wire.StatusCompleted, File: got.content, Skipped: got.skipped}
}

// placed returns the operation with the paths that it has for this job, whose home and working folder the worker may not know.
func (t Task) placed() stream.FileOp {
	op, dir := t.FileOp, t.Dir
	if dir == "" || dir == t.Workspace {
		dir = wire.Workspace
	}
	if op.GivenPath != "" && t.Home != "" {
		op.Path, op.To = op.GivenPath, op.GivenTo
	}
	for _, p := range []*string{&op.Path, &op.To} {
		switch {
		case t.FileOp.Anywhere && wire.InHome(*p):
			*p = wire.AbsolutePath(*p, t.Home)
		case *p != "" && !path.IsAbs(*p) && (t.FileOp.Anywhere || dir != wire.Workspace):
			*p = path.Join(dir, *p)
			_, inside := wire.WorkspacePath(*p)
			op.Anywhere = op.Anywhere || !inside
		}
	}
	if op.Anywhere {
		op.Path, op.To = wire.AbsolutePath(op.Path, t.Home), wire.AbsolutePath(op.To, t.Home)
	}
	return op
}

// operations take paths as the request gives them.
type operations interface {
	open(p string) (*os.File, error)
	put(u upload, staging string) error
	get(p string, to recipient) (download, error)
	list(p string, out io.Writer) error
	stat(p string, out io.Writer) error
	mkdir(p string) error
	move(from, to string) error
	remove(p string) error
}

// A workspace carries out operations that cannot leave it.
type workspace struct{ *os.Root }

var errWorkspaceItself = invalid("the workspace itself cannot be moved or removed; name what is in it, or destroy the session")

func (w workspace) mkdir(p string) error {
	name, err := w.resolve(p, followLast)
	if err != nil {
		return err
	}
	return w.MkdirAll(name, 0o755)
}

func (w workspace) move(from, to string) error {
	from, err := w.existing(from)
	if err != nil {
		return err
	}
	to, err = w.resolve(to, keepLast)
	if err != nil {
		return err
	}
	if to == "." || strings.HasPrefix(to, from+"/") {
		return invalid("cannot move %.200q onto the workspace or into itself", from)
	}
	if err := w.MkdirAll(path.Dir(to), 0o755); err != nil {
		return err
	}
	return w.Rename(from, to)
}

func (w workspace) remove(p string) error {
	name, err := w.existing(p)
	if err != nil {
		return err
	}
	return archive.RemoveAll(w.Root, name)
}

// existing resolves the name of something to move or remove.
func (w workspace) existing(p string) (string, error) {
	name, err := w.resolve(p, keepLast)
	if err != nil {
		return "", err
	}
	if name == "." {
		return "", errWorkspaceItself
	}
	_, err = w.Lstat(name)
	return name, err
}

// explain gives a system error its code, and the paths as the caller wrote them.
func explain(op stream.FileOp, err error) error {
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	if !fromSystem || wire.CodeOf(err) != "" {
		return err
	}
	code := wire.CodeInvalidRequest
	switch {
	case errors.Is(errno, fs.ErrNotExist):
		code = wire.CodeNotFound
	case errno == syscall.ENOSPC, errno == syscall.EDQUOT:
		code = wire.CodeQuotaExceeded
	case errno == syscall.EIO, errno == syscall.ENOMEM, errno == syscall.EMFILE, errno == syscall.ENFILE:
		code = wire.CodeInternal
	}
	what := fmt.Sprintf("%s %.200q", op.Op, op.Path)
	if op.To != "" {
		what += fmt.Sprintf(" to %.200q", op.To)
	}
	return wire.Errorf(code, "%s: %v", what, errno)
}

func invalid(format string, args ...any) error {
	return wire.Errorf(wire.CodeInvalidRequest, format, args...)
}
