package e2e

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// newFleet returns a local fleet that has yet to start.
func newFleet(t *testing.T, config string) *providertest.Fleet {
	t.Helper()
	return providertest.NewFleet(t, binDir, config)
}

// startedFleet returns a local fleet whose start will not show on any later stderr.
func startedFleet(t *testing.T, config string) *providertest.Fleet {
	t.Helper()
	f := newFleet(t, config)
	f.Submit(t, "profiles").WantStatus(0)
	return f
}

// A shell is a user who passes the same flags to each submit command of a test.
type shell struct {
	t     *testing.T
	fleet *providertest.Fleet
	flags []string
}

// newShell uses the session that is named after the test.
func newShell(t *testing.T, f *providertest.Fleet) shell {
	return shell{t, f, []string{"--session", t.Name()}}
}

// subtest runs test in parallel, in a session of its own.
func subtest(t *testing.T, f *providertest.Fleet, name string, test func(*testing.T, shell)) {
	f.Client(t) // a fleet with no client would exit while the subtest waits for its turn
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, newShell(t, f))
	})
}

// with adds flags. The last --session counts.
func (s shell) with(flags ...string) shell {
	s.flags = append(append([]string{}, s.flags...), flags...)
	return s
}

// start takes a nil stdin for none, and a nil stdout to have it recorded.
func (s shell) start(stdin io.Reader, stdout io.Writer, subcommand string, args ...string) *providertest.Process {
	s.t.Helper()
	cmd := s.fleet.Command("submit", append(append([]string{subcommand}, s.flags...), args...)...)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	return providertest.Start(s.t, cmd)
}

func (s shell) submit(subcommand string, args ...string) providertest.Outcome {
	s.t.Helper()
	return s.start(nil, nil, subcommand, args...).Wait()
}

func (s shell) feed(stdin, subcommand string, args ...string) providertest.Outcome {
	s.t.Helper()
	return s.start(strings.NewReader(stdin), nil, subcommand, args...).Wait()
}

func (s shell) run(command string) providertest.Outcome {
	s.t.Helper()
	return s.submit("run", "--", command)
}

// detach returns a command's task.
func (s shell) detach(command string) string {
	s.t.Helper()
	return strings.TrimSpace(s.with("--detach").run(command).WantStatus(0).Stdout)
}

// hold returns once a job has the session's turn. release lets it end, and requires that it ran undisturbed.
func (s shell) hold() (release func()) {
	s.t.Helper()
	stdin, feed := newPipe(s.t)
	p := s.start(stdin, nil, "run", "--stdin", "--", "echo holding; cat; echo released")
	p.Await("holding")
	return func() {
		s.t.Helper()
		feed.Close()
		p.Wait().Want(0, "holding\nreleased\n")
	}
}

// wantRefusal requires the same refusal with and without --json, and returns its message.
func (s shell) wantRefusal(code wire.Code, subcommand string, args ...string) string {
	s.t.Helper()
	s.submit(subcommand, args...).Want(125, "").WantInStderr("sandyard: " + string(code) + ": ")
	r := parse[printedResult](s.t, s.with("--json").submit(subcommand, args...).WantStatus(125).Stdout)
	if r.Status != wire.StatusRefused || r.Error.Code != code {
		s.t.Fatalf("%s %.100q gave %+v, want the refusal %s", subcommand, args, r, code)
	}
	return r.Error.Message
}

// A printedResult is a result as a script reads it.
type printedResult struct {
	ID, Task, Session string
	Status            wire.Status
	ExitCode          int `json:"exit_code"`
	Stdout, Stderr    string
	StdoutBase64      []byte `json:"stdout_base64"`
	StdoutDropped     int    `json:"stdout_dropped"`
	Entries           []wire.FileEntry
	Notices           []wire.Notice
	Error             wire.Error
	Line              int
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("read %.300q: %v", text, err)
	}
	return value
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("got %.1000q, want %q in it", text, part)
		}
	}
}

func newPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

// writeFile makes the folders on the way, and returns the file's path.
func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(content)
}
