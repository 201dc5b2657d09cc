package layer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

// The test binary plays a guest under the first name, and a worker that applies its input under the second.
const viewerName, applierName = "viewer", "applier"

func TestMain(m *testing.M) {
	var err error
	switch os.Args[0] {
	case viewerName:
		err = viewerMain()
	case applierName:
		err = applierMain()
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A viewing is an overlay to describe, after a shell script has run in it.
type viewing struct {
	Spec    overlay.Spec
	Mounted bool
	Script  string
}

func viewerMain() (err error) {
	var v viewing
	if err := json.NewDecoder(os.Stdin).Decode(&v); err != nil {
		return err
	}
	if os.Getuid() != agentID || os.Getgid() != agentID {
		return fmt.Errorf("started as %d:%d", os.Getuid(), os.Getgid())
	}
	fd := treeFD
	if !v.Mounted {
		if fd, err = overlay.Mount(v.Spec); err != nil {
			return err
		}
	}
	if err := unix.MoveMount(fd, "", unix.AT_FDCWD, "/mnt", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	if v.Script != "" {
		script := exec.Command("/bin/sh", "-ec", v.Script)
		script.Dir, script.Stdout, script.Stderr = "/mnt", os.Stdout, os.Stderr
		if err := script.Run(); err != nil {
			return err
		}
	}
	text, err := describe("/mnt")
	fmt.Print(text)
	return err
}

// view returns what a process in the namespace sees of an overlay.
func (s *stack) view(spec overlay.Spec, script string) string {
	s.t.Helper()
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, AmbientCaps: overlay.Capabilities}
	s.ids.Prepare(attributes)
	var output bytes.Buffer
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{viewerName}, SysProcAttr: attributes, Stdout: &output, Stderr: &output}
	if s.ids.Privileged() {
		fd, err := overlay.Mount(spec)
		must(s.t, err)
		cmd.ExtraFiles = []*os.File{os.NewFile(uintptr(fd), "overlay")}
		defer cmd.ExtraFiles[0].Close()
	}
	stdin, err := cmd.StdinPipe()
	must(s.t, err)
	must(s.t, cmd.Start())
	must(s.t, s.ids.Finish(s.t.Context(), cmd.Process.Pid))
	must(s.t, json.NewEncoder(stdin).Encode(viewing{Spec: spec, Mounted: s.ids.Privileged(), Script: script}))
	if err := cmd.Wait(); err != nil {
		s.t.Fatalf("%v: %s", err, &output)
	}
	return output.String()
}

// expect compares a read-only overlay of the stack with some lines of describe's.
func (s *stack) expect(lines ...string) {
	s.t.Helper()
	empty := filepath.Join(s.dir, "empty")
	must(s.t, os.MkdirAll(empty, 0o755))
	s.compare(s.view(s.ids.Overlay(append([]string{empty}, s.layers...), "", ""), ""), lines...)
}

// compare takes the lines that are right with a range. With one id, that id owns all, and nothing is set-user-ID.
func (s *stack) compare(got string, lines ...string) {
	s.t.Helper()
	want := strings.Join(lines, "\n")
	if !s.ids.Ranged() {
		want = regexp.MustCompile(` \d+ \d+:\d+`).ReplaceAllStringFunc(want, func(fields string) string {
			mode := strings.Fields(fields)[0]
			if len(mode) == 4 && mode[0] != '1' {
				mode = mode[1:]
			}
			return " " + mode + " 1000:1000"
		})
	}
	if got != want {
		s.t.Errorf("the sandbox sees\n%s\nwant\n%s", got, want)
	}
}

func TestOverlay_KeepsChangesInTheUpperFolder(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.add(folder("gone"), file("gone/old", "x"), file("theirs", "a").owned(70, 0o600))
	upper, work := filepath.Join(s.dir, "upper"), filepath.Join(s.dir, "work")
	start := func(script string) string {
		must(t, s.ids.Remove(t.Context(), work))
		must(t, os.MkdirAll(upper, 0o755))
		must(t, os.Mkdir(work, 0o755))
		spec := s.ids.Overlay(s.layers, upper, work)
		spec.Volatile = true
		return s.view(spec, script)
	}
	start("umask 22; rm -r gone; mkdir gone; printf b >>theirs")
	s.compare(start("stat -c '%n %a %u:%g' ."), ". 755 0:0", "gone 755 1000:1000", "theirs 600 70:70 ab")
	s.expect("gone 755 0:0", "gone/old 644 0:0 x", "theirs 600 70:70 a")
}

func TestOverlay_StacksTheMostLayersWithLongPaths(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	for i := range MaxLayers - 1 {
		dir := filepath.Join(s.dir, strings.Repeat("x", 250), fmt.Sprint(i))
		must(t, os.MkdirAll(dir, 0o755))
		s.layers = append(s.layers, dir)
	}
	s.add(file("top", "x"))
	s.expect("top 644 0:0 x")
	s.refuses(s.next(tarOf(t)), ErrTooLarge)
}
