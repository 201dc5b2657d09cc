package program

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var withIPython = flag.String("ipython", "", "a Python that has IPython, matplotlib, pandas and Pillow; make test-notebook gives one")

const cellTimeout = 2 * time.Minute

// A testContext is an interpreter, for which the test plays the guest.
type testContext struct {
	t       testing.TB
	dir     string
	process *os.Process
	socket  int
}

// startContext runs the interpreter in a new folder, which is also its home.
func startContext(t testing.TB, python []string, env ...string) *testContext {
	t.Helper()
	c := &testContext{t: t, dir: t.TempDir()}
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	syscall.ForkLock.RUnlock()
	c.check(err)
	path := filepath.Join(t.TempDir(), "source")
	c.check(os.WriteFile(path, []byte(pythonInterpreter), 0o600))
	source, err := os.Open(path)
	c.check(err)
	defer source.Close()
	theirs := os.NewFile(uintptr(ends[1]), "context")
	defer theirs.Close()

	cmd := exec.Command(python[0], append(python[1:], "-c", startInterpreter, strings.Join(readAtStart, ","))...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = c.dir, t.Output(), t.Output(), []*os.File{source, theirs}
	cmd.Env = append([]string{"HOME=" + c.dir, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "PYTHONUNBUFFERED=1"}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	c.check(cmd.Start())
	c.process, c.socket = cmd.Process, ends[0]
	t.Cleanup(func() {
		c.kill()
		_ = cmd.Wait()
		_ = syscall.Close(c.socket)
	})
	return c
}

func (c *testContext) kill() { _ = syscall.Kill(-c.process.Pid, syscall.SIGKILL) }

func (c *testContext) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// A cellResult's shown is its stdout, then "<MIME>DATA" for each display, and then "!NAME" for an exception.
// Of binary data it has only the letters of the first four bytes, such as PNG.
type cellResult struct {
	status        int
	shown, stderr string
}

// run returns when the cell has ended, whatever its children still hold.
func (c *testContext) run(source string, env ...string) cellResult {
	c.t.Helper()
	defer time.AfterFunc(cellTimeout, c.kill).Stop()
	null, err := os.Open(os.DevNull)
	c.check(err)
	defer null.Close()
	fds := []int{int(null.Fd())}
	var outputs [3]string
	var writers [3]*os.File
	var readers sync.WaitGroup
	const end = "\x00end of the cell\x00"
	for i := range outputs {
		r, w, err := os.Pipe()
		c.check(err)
		defer w.Close()
		c.t.Cleanup(func() { r.Close() })
		fds, writers[i] = append(fds, int(w.Fd())), w
		readers.Go(func() {
			var all strings.Builder
			for reader, err := bufio.NewReader(r), error(nil); err == nil && !strings.HasSuffix(all.String(), end); {
				var part string
				part, err = reader.ReadString(0)
				all.WriteString(part)
			}
			outputs[i] = strings.TrimSuffix(all.String(), end)
		})
	}
	cell := strings.Join(append([]string{source, ""}, env...), "\x00")
	c.check(syscall.Sendmsg(c.socket, append(binary.BigEndian.AppendUint32(nil, uint32(len(cell))), cell...), syscall.UnixRights(fds...), nil, 0))
	var status [1]byte
	n, _ := syscall.Read(c.socket, status[:])
	for _, w := range writers {
		_, _ = w.WriteString(end)
	}
	readers.Wait()
	if n != 1 {
		c.t.Fatalf("%s\nended the interpreter, with %q", source, outputs)
	}
	return cellResult{int(status[0]), outputs[0] + summarise(outputs[2]), outputs[1]}
}

func summarise(displays string) (summary string) {
	for reader := bufio.NewReader(strings.NewReader(displays)); ; {
		var mime string
		var size, other int
		if _, err := fmt.Fscanf(reader, "%s %d %d %d\n", &mime, &size, &other, &other); err != nil {
			return summary
		}
		data := make([]byte, size)
		_, _ = io.ReadFull(reader, data)
		if mime == "exception" {
			return summary + "!" + string(data)
		}
		if strings.HasPrefix(mime, "image/") {
			data = []byte(strings.ToValidUTF8(string(data[:min(4, size)]), ""))
		}
		summary += fmt.Sprintf("<%s>%s", mime, data)
	}
}

// A step is a cell, what it must show, and a part of its stderr. With no such part, its stderr must be empty.
type step struct{ source, shown, stderr string }

func (c *testContext) want(steps ...step) {
	c.t.Helper()
	for _, s := range steps {
		got, fails := c.run(s.source), strings.Contains(s.shown, "!")
		if got.shown != s.shown || (got.status != 0) != fails || !strings.Contains(got.stderr, s.stderr) || s.stderr == "" && got.stderr != "" {
			c.t.Errorf("%s\ngave status %d, %.500q and the stderr\n%s\nwant %q and %q", s.source, got.status, got.shown, got.stderr, s.shown, s.stderr)
		}
	}
}

// plainPython sees no packages, and so no IPython.
func plainPython() []string { return []string{cmp.Or(*withIPython, "python3"), "-S"} }

func notebookPython(t testing.TB) []string {
	t.Helper()
	if *withIPython == "" {
		t.Skip("it needs -ipython, which make test-notebook gives")
	}
	return []string{*withIPython}
}

// onBoth runs a test with the standard library alone, and with IPython.
func onBoth(t *testing.T, test func(*testing.T, *testContext)) {
	t.Helper()
	t.Parallel()
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		test(t, startContext(t, plainPython()))
	})
	t.Run("IPython", func(t *testing.T) {
		t.Parallel()
		test(t, startContext(t, notebookPython(t)))
	})
}
