package layer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
)

// halves returns a tar, and a place in it by which the child has made the file "first".
func halves(t *testing.T) (plain []byte, half int) {
	plain = tarOf(t, file("first", ""), folder("closed").owned(70, 0o700), file("closed/large", strings.Repeat("x", 8*bufferBytes)))
	return plain, len(plain) / 2
}

// pause is a reader of nothing that calls a function.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func waitFor(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s did not happen", what)
		}
	}
}

// findChild returns the folder in /proc of the process that writes the stack's first layer, or "".
func (s *stack) findChild() string {
	scratch, _ := os.ReadDir(s.scratch())
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, proc := range all {
		if name, _ := os.ReadFile(proc + "/cmdline"); string(name) != childName+"\x00" || len(scratch) == 0 {
			continue
		}
		if mounts, _ := os.ReadFile(proc + "/mountinfo"); bytes.Contains(mounts, []byte("/"+scratch[0].Name()+"/upper ")) {
			return proc
		}
	}
	return ""
}

// child is findChild, once the file "first" has been made.
func (s *stack) child() string {
	s.t.Helper()
	s.waitForFile("first")
	proc := s.findChild()
	if proc == "" {
		s.t.Fatal("no child has the layer mounted")
	}
	return proc
}

func pidOf(t *testing.T, proc string) int {
	pid, err := strconv.Atoi(filepath.Base(proc))
	must(t, err)
	return pid
}

func (s *stack) waitForFile(name string) {
	s.t.Helper()
	waitFor(s.t, "the making of "+name, func() bool {
		made, _ := filepath.Glob(s.scratch() + "/*/upper/" + name)
		return len(made) > 0
	})
}

// interrupted calls a function when half of a layer has been read.
func (s *stack) interrupted(during func()) Layer {
	plain, half := halves(s.t)
	l := s.next(plain)
	l.Blob = io.MultiReader(bytes.NewReader(plain[:half]), pause(during), bytes.NewReader(plain[half:]))
	return l
}

func TestApply_ConfinesTheChild(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.refuses(s.interrupted(func() {
		proc := s.child()
		read := func(name string) string {
			text, err := os.ReadFile(proc + "/" + name)
			must(t, err)
			return string(text)
		}
		uid, _ := s.ids.Host(s.ids.owner())
		for _, want := range []string{fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\n", uid), "CapPrm:\t000000008000001b\n"} {
			if status := read("status"); !strings.Contains(status, want) {
				t.Errorf("the child's status lacks %q:\n%s", want, status)
			}
		}
		for mount := range strings.Lines(read("mountinfo")) {
			fields := strings.Fields(mount)
			if at := fields[4]; at != targetDir && at != "/proc/self/fd" && (at != "/" || !strings.Contains(mount, " - tmpfs ")) {
				t.Errorf("the child has the mount %s", mount)
			}
		}
		if devices := read("net/dev"); strings.Contains(devices, "eth") || strings.Contains(read("net/fib_trie"), "127.0.0.1") {
			t.Errorf("the child has a network:\n%s", devices)
		}
	}), nil)
}

func TestApply_LeavesNothingWhenInterrupted(t *testing.T) {
	t.Parallel()
	s := newStack(t)

	plain, half := halves(t)
	broken, l := errors.New("the connection broke"), s.next(plain)
	l.Blob = io.MultiReader(bytes.NewReader(plain[:half]), iotest.ErrReader(broken))
	s.refuses(l, broken)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := s.apply(ctx, s.interrupted(func() { s.child(); cancel() })); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled, Apply returned %v", err)
	}

	_, err := s.apply(t.Context(), s.interrupted(func() {
		must(t, unix.Kill(pidOf(t, s.child()), unix.SIGKILL))
	}))
	if err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("with its child killed, Apply returned %v", err)
	}
	s.refuses(s.next(plain), nil)
}

func TestApply_StopsAChildThatPassesTheLimitsOnDisk(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	plain := tarOf(t, file("a/b/c/d/e/f", strings.Repeat("x", 8*bufferBytes)))
	l := s.next(plain)
	l.Limits.Entries = 4
	l.Blob = io.MultiReader(bytes.NewReader(plain[:len(plain)/2]), pause(func() {
		s.waitForFile("a")
		waitFor(t, "the child's end", func() bool { return s.findChild() == "" })
	}), bytes.NewReader(plain[len(plain)/2:]))
	s.refuses(l, ErrTooLarge)
}

func applierMain() error {
	sum := digest.Digest(os.Args[3])
	_, err := Apply(context.Background(), FindIDs(context.Background()), Layer{Blob: os.Stdin, Dir: os.Args[1], Scratch: os.Args[2], Digest: sum, DiffID: sum})
	return err
}

func TestApply_LeavesNoLayerAndNoChildWhenTheWorkerIsKilled(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	plain, half := halves(t)
	l := s.next(plain)
	worker := &exec.Cmd{Path: "/proc/self/exe", Args: []string{applierName, l.Dir, l.Scratch, l.Digest.String()}}
	stdin, err := worker.StdinPipe()
	must(t, err)
	must(t, worker.Start())
	_, err = stdin.Write(plain[:half])
	must(t, err)
	// A child that is busy does not see its input end.
	must(t, unix.Kill(pidOf(t, s.child()), unix.SIGSTOP))
	must(t, worker.Process.Kill())
	_ = worker.Wait()

	waitFor(t, "the child's end", func() bool { return s.findChild() == "" })
	if _, err := os.Lstat(l.Dir); err == nil {
		t.Error("half a layer is there")
	}
	must(t, s.ids.Empty(t.Context(), l.Scratch))
	s.refuses(l, nil)
}

// smallDiskVariable names a folder on a disk of 1 MiB.
const smallDiskVariable = "SANDYARD_TEST_SMALL_DISK"

func TestApplyLeavesNothingOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := os.Getenv(smallDiskVariable)
	if disk == "" {
		if !testmounts.Own(t) {
			return
		}
		disk = testids.Dir(t)
		must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"))
		t.Cleanup(func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
		for _, mode := range []testids.Mode{testids.Subuid, testids.OneID} {
			testids.Run(t, mode, t.Name(), smallDiskVariable+"="+disk)
		}
	}
	s := &stack{t: t, ids: FindIDs(t.Context()), dir: filepath.Join(disk, "of-"+string(testids.Current()))}
	must(t, os.MkdirAll(s.scratch(), 0o700))
	plain, _ := halves(t)
	for range 2 { // with no overlay, and through one
		_, err := s.apply(t.Context(), s.next(plain))
		if !errors.Is(err, unix.ENOSPC) || errors.Is(err, ErrInvalid) {
			t.Errorf("Apply returned %v, want a full disk", err)
		}
		s.add(file("small", "s"))
	}
}
