package layer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

// childName is the whole command line of a child.
const childName = "sandyard-layer"

func init() {
	if len(os.Args) == 1 && os.Args[0] == childName {
		// os.Exit would run the hooks of a program that never began.
		syscall.Exit(childMain())
	}
}

type action int

const (
	doNothing action = iota
	doUnpack
	doMeasure
	doRemove
	doEmpty
	doPack
)

// A task is what a child does. It is the first line of the child's input.
type task struct {
	Do     action
	Paths  []string
	Unpack unpacking
	Pack   packing

	// feed writes the rest of the input, and tree becomes the descriptor treeFD: the mount to unpack to, or the file to pack to.
	feed func(io.Writer)
	tree *os.File
}

const treeFD = 3

// A reply is the child's whole output.
type reply struct {
	Usage   diskusage.Usage
	Packed  changes.Packed
	Failure *failure
}

// A failure is an error that has crossed from the child.
type failure struct {
	Text string
	// Kind is a position in kinds, from 1.
	Kind  int
	Errno syscall.Errno
}

var kinds = []error{ErrDigest, ErrTooLarge, ErrInvalid, changes.ErrIndex}

func newFailure(err error) *failure {
	const maxText = 1000 // an error may quote a layer's names
	f := &failure{Text: err.Error(), Kind: 1 + slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	if len(f.Text) > maxText {
		f.Text = f.Text[:maxText/2] + "..." + f.Text[len(f.Text)-maxText/2:]
	}
	f.Errno, _ = errors.AsType[syscall.Errno](err)
	return f
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	switch {
	case 0 < f.Kind && f.Kind <= len(kinds):
		return kinds[f.Kind-1]
	case f.Errno != 0:
		return f.Errno
	}
	return nil
}

// run has a child do a task. The child has ended when it returns.
func (ids IDs) run(ctx context.Context, t task) (reply, error) {
	if len(ids.uids) == 0 {
		return reply{}, errors.New("the ids are not from FindIDs")
	}
	line, err := json.Marshal(t)
	if err != nil {
		return reply{}, err
	}
	var stdout, stderr bytes.Buffer
	cmd := ids.command(ctx, t)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return reply{}, err
	}
	// A child that unpacks is killed when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return reply{}, fmt.Errorf("start a process in a user namespace: %w", err)
	}
	unmapped := ids.Finish(ctx, cmd.Process.Pid)
	if unmapped == nil {
		// If the child stops reading, its reply or its exit says why.
		_, _ = stdin.Write(append(line, '\n'))
		if t.feed != nil {
			t.feed(stdin)
		}
	}
	stdin.Close()
	exit := cmd.Wait()
	if err := cmp.Or(context.Cause(ctx), unmapped); err != nil {
		return reply{}, err
	}
	var r reply
	if err := cmp.Or(exit, json.Unmarshal(stdout.Bytes(), &r)); err != nil {
		return reply{}, fmt.Errorf("%s failed: %w: %.500s", childName, err, bytes.TrimSpace(stderr.Bytes()))
	}
	if r.Failure != nil {
		return reply{}, r.Failure
	}
	return r, nil
}

func (ids IDs) command(ctx context.Context, t task) *exec.Cmd {
	// In a session of its own, it is not interrupted along with a worker that then drains.
	attributes := &syscall.SysProcAttr{Setsid: true, AmbientCaps: []uintptr{unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER}}
	if t.Do == doUnpack {
		attributes.Cloneflags = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC
		attributes.AmbientCaps = append([]uintptr{unix.CAP_SETUID, unix.CAP_SETGID}, overlay.Capabilities...)
	}
	ids.Prepare(attributes)
	attributes.Credential = nil // the program may be closed to the sandbox's users, so the child changes its ids itself
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{childName}, []string{}, "/", attributes
	if t.tree != nil {
		cmd.ExtraFiles = []*os.File{t.tree}
	}
	return cmd
}

func childMain() int {
	input := bufio.NewReaderSize(os.Stdin, bufferBytes)
	var t task
	if line, err := input.ReadBytes('\n'); err != nil || json.Unmarshal(line, &t) != nil {
		return 1
	}
	r, err := t.do(input)
	if err != nil {
		r.Failure = newFailure(err)
	}
	if json.NewEncoder(os.Stdout).Encode(r) != nil {
		return 1
	}
	return 0
}

func (t task) do(input *bufio.Reader) (r reply, err error) {
	switch t.Do {
	case doNothing:
	case doUnpack:
		err = t.Unpack.run(input)
	case doMeasure:
		r.Usage, err = measureHere(context.Background(), t.Paths)
	case doRemove:
		err = archive.RemovePath(t.Paths[0])
	case doEmpty:
		err = archive.Empty(t.Paths...)
	case doPack:
		r.Packed, err = t.Pack.run(context.Background(), os.NewFile(treeFD, "layer"))
	}
	return r, err
}
