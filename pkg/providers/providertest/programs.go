package providertest

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var programChecks = checks{
	"StdinIsEmpty":                exactOutput("cat; echo end", "end\n"),
	"OrphansAreReaped":            (*suite).orphans,
	"QuotingIsKept":               (*suite).quoting,
	"AShellMayDie":                (*suite).dyingShell,
	"OrdinaryProgramsWork":        (*suite).ordinaryPrograms,
	"CodeRunsAsAFile":             (*suite).codeAsFile,
	"GitWorks":                    (*suite).git,
	"AMissingProgramIsNamed":      (*suite).missingProgram,
	"AMissingDirectoryIsNamed":    (*suite).missingDirectory,
	"NoVariableOfTheWorkersLeaks": (*suite).cleanEnvironment,
	"ReservedVariablesAreRefused": (*suite).reservedVariables,
}

// leftBehind gives the state and the command of each process that earlier jobs
// orphaned. Those are the guest's children, even where /proc shows a whole host.
func (s *Session) leftBehind() string {
	s.t.Helper()
	if !s.capabilities().Background { // no resident parent, so go by the folder that they started in
		return s.OK(python(`
import os
for pid in filter(str.isdigit, os.listdir("/proc")):
    try:
        if os.readlink(f"/proc/{pid}/cwd") == os.getcwd() and int(pid) != os.getpid():
            command = open(f"/proc/{pid}/cmdline").read().replace("\0", " ")
            if "module.main(sys.argv[2])" not in command:  # the provider's own call, which is waiting for this job
                print(command)
    except OSError:
        pass
`))
	}
	return s.OK(python(`
import os
for pid in filter(str.isdigit, os.listdir("/proc")):
    try:
        state, parent = open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[:2]
        if int(parent) == os.getppid() and int(pid) != os.getpid():
            print(state, open(f"/proc/{pid}/cmdline").read().replace("\0", " "))
    except OSError:
        pass
`))
}

func (s *suite) orphans(t *testing.T) {
	box := s.session(t)
	box.Want("for i in $(seq 100); do (sleep 0.1 &); done", "")
	Eventually(t, "the orphans to end and be reaped", func() bool { return box.leftBehind() == "" })
}

func (s *suite) quoting(t *testing.T) {
	const text = "it's \"quoted\" $x ${y} `date` $(id) \\n \\\n\ttabbed\n"
	box := s.session(t)
	box.Want("cat > f <<'EOF'\n"+text+"EOF", "")
	read := client.ReadFile("f")
	if !slices.Contains(s.can.Operations, wire.OpGet) {
		read = client.Argv("cat", "f")
	}
	if got := box.OK(read); got != text {
		t.Errorf("the file holds %q, want %q", got, text)
	}
}

func (s *suite) dyingShell(t *testing.T) {
	box := s.session(t)
	for _, step := range []struct {
		command string
		code    int
	}{{"set -e; false", 1}, {"exit 9", 9}} {
		if r := box.Do(client.Command(step.command), client.Options{}); r.Status != wire.StatusCompleted || r.ExitCode != step.code {
			t.Errorf("%s: got %s\nwant exit code %d", step.command, describe(r), step.code)
		}
	}
	box.Want("echo ok", "ok\n")
}

func (s *suite) ordinaryPrograms(t *testing.T) {
	box := s.session(t)
	if got := box.OK(python("import multiprocessing\nprint(multiprocessing.Pool(2).map(abs, [-1, -2]))")); got != "[1, 2]\n" {
		t.Errorf("the pool gave %q, want [1, 2]", got)
	}
	if got := box.OK(client.Command("whoami")); strings.TrimSpace(got) == "" {
		t.Error("whoami printed no name")
	}
	box.startServer()
	box.askServer()
}

// startServer leaves a Python server running, on a free port of the sandbox's localhost.
func (s *Session) startServer() {
	s.t.Helper()
	s.write("server.py", `
import socket
server = socket.create_server(("localhost", 0))
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(b"served")
`)
	s.Want("python3 server.py > port & until [ -s port ]; do sleep 0.05; done", "")
}

// write uses the shell where the provider has no file operations.
func (s *Session) write(name, text string) {
	s.t.Helper()
	if slices.Contains(s.capabilities().Operations, wire.OpPut) {
		s.OK(client.WriteFile(name, []byte(text), 0o644))
		return
	}
	s.OK(client.Argv("sh", "-c", `printf %s "$1" > "$0"`, name, text))
}

func (s *Session) askServer() {
	s.t.Helper()
	s.OK(python(`
import socket
assert socket.create_connection(("localhost", int(open("port").read()))).makefile().read() == "served"
`))
}

func (s *suite) git(t *testing.T) {
	box := s.session(t)
	box.Require("git")
	box.OK(client.Command("git init"))
	box.Want("touch f; git status --short", "?? f\n")
}

func (s *suite) missingProgram(t *testing.T) {
	r := s.session(t).Do(client.Argv("nope"), client.Options{})
	if r.Status != wire.StatusCompleted || r.ExitCode != 127 || !strings.Contains(string(r.Stderr), "nope") {
		t.Errorf("got %s\nwant exit code 127, and the program's name", describe(r))
	}
}

func (s *suite) missingDirectory(t *testing.T) {
	r := s.session(t).Do(client.Command("true"), client.Options{Cwd: "nope"})
	wantRefusal(t, r, wire.CodeInvalidRequest)
	if !strings.Contains(r.Error.Message, "nope") {
		t.Errorf("got %q, want the directory's name", r.Error.Message)
	}
}

func (s *suite) cleanEnvironment(t *testing.T) {
	env := "\n" + s.session(t).OK(client.Argv("env"))
	for _, name := range []string{canary, "SANDYARD_HOME", "SANDYARD_CONFIG", "SANDYARD_CREDS"} {
		if strings.Contains(env, "\n"+name+"=") {
			t.Errorf("a job has the worker's %s", name)
		}
	}
}

func (s *suite) reservedVariables(t *testing.T) {
	box := s.session(t)
	for _, name := range []string{"HOME", "PATH", "https_proxy", "SSL_CERT_FILE"} {
		r := box.Do(client.Command("touch ran"), client.Options{Env: map[string]string{name: "/workspace"}})
		wantRefusal(t, r, wire.CodeInvalidRequest)
		if !strings.Contains(r.Error.Message, name) {
			t.Errorf("got %q, want it to name %s", r.Error.Message, name)
		}
	}
	r := box.Do(client.Command(`ls; echo "$HOMEPAGE"`), client.Options{Env: map[string]string{"HOMEPAGE": "free"}})
	if string(r.Stdout) != "free\n" {
		t.Errorf("got %s\nwant no file, and the variable that is not reserved", describe(r))
	}
}
