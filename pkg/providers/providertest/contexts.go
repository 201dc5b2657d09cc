package providertest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var contextChecks = checks{
	"CellsShareVariablesAndNothingElse": (*suite).cells,
	"ATimeoutKeepsVariablesOrSaysSo":    (*suite).interruptedCells,
	"AVariableWorksOrIsRefused":         (*suite).cellVariables,
	"TheFirstCellGivesStartUpVariables": (*suite).startUpVariables,
	"ALibraryVariableWorksUntilItLoads": (*suite).libraryVariables,
	"AShellKeepsItsStateOrSaysSo":       (*suite).lastingShell,
	"JavaScriptKeepsItsVariables":       (*suite).nodeCells,
}

// withContextsFor returns a session, or skips the test if its provider claims no contexts for a language.
func (s *Session) withContextsFor(language string) *Session {
	if !slices.Contains(s.capabilities().Contexts, language) {
		s.t.Skip("the provider claims no contexts for " + language)
	}
	return s
}

// wantInContext requires a job in the context "main" to succeed with no notice, and to print this.
func (s *Session) wantInContext(action client.Action, o client.Options, want string) {
	s.t.Helper()
	o.Context = "main"
	if r := s.Do(action, o); r.Status != wire.StatusCompleted || r.ExitCode != 0 || string(r.Stdout) != want || len(r.Notices) > 0 {
		s.t.Fatalf("got %s\nwant %q", describe(r), want)
	}
}

// cell runs Python in the context "main".
func (s *Session) cell(source string, o client.Options) *client.Result {
	s.t.Helper()
	o.Context = "main"
	return s.Do(python(source), o)
}

// wantCell requires a cell to succeed with no notice, and to print this and then have the text of its outputs.
func (s *Session) wantCell(source, want string) {
	s.t.Helper()
	r := s.cell(source, client.Options{})
	got := string(r.Stdout)
	for _, output := range r.Outputs {
		got += fmt.Sprintf("<%s>%s", output.Mime, output.Data)
	}
	if r.Status != wire.StatusCompleted || r.ExitCode != 0 || got != want || len(r.Notices) > 0 {
		s.t.Fatalf("%s: got %s\nwith %.300q, want %q", source, describe(r), got, want)
	}
}

func (s *suite) cells(t *testing.T) {
	box := s.session(t).withContextsFor("python")
	box.wantCell("n = 5\ndef f(x):\n    return 1 / x\nprint('set')", "set\n")
	box.wantCell("n + 1", "<text/plain>6")
	box.wantCell("n;", "")
	box.wantCell("import asyncio\nawait asyncio.sleep(0, n)", "<text/plain>5")
	box.wantCell("import os, subprocess\nsubprocess.run(['echo', 'child']);", "child\n")
	box.wantCell("class T:\n    __repr__ = lambda _: 'a b'\n    _repr_html_ = lambda _: '<table>'\nT()", "<text/plain>a b<text/html><table>")

	failed := box.cell("n = 7\nf(0)", client.Options{})
	const want = "Traceback (most recent call last):\n  File \"<cell 7>\", line 2, in <module>\n    f(0)\n"
	if failed.ExitCode != 1 || !bytes.HasPrefix(failed.Stderr, []byte(want)) || !bytes.Contains(failed.Stderr, []byte("return 1 / x")) {
		t.Errorf("got %s\nwant a traceback of the cells' own lines", describe(failed))
	}
	fed := box.cell("print(input(), os.environ['K'])", client.Options{Stdin: strings.NewReader("in\nleft over\n"), Env: map[string]string{"K": "v"}})
	if string(fed.Stdout) != "in v\n" {
		t.Errorf("got %s\nwant its input and its variable", describe(fed))
	}
	box.wantCell("import sys\n(n, sys.stdin.read(), os.environ.get('K'))", "<text/plain>(7, '', None)")
	if other := box.Do(python("n"), client.Options{Context: "other"}); !bytes.Contains(other.Stderr, []byte("NameError")) {
		t.Errorf("another context got %s", describe(other))
	}

	// More than one message holds, and then more than the limit.
	large := box.cell("class P:\n    _repr_png_ = lambda _: b'x' * 3_000_000\ndisplay(P(), P(), P())", client.Options{})
	images := slices.DeleteFunc(large.Outputs, func(d wire.Display) bool { return d.Mime != "image/png" || len(d.Data) != 3_000_000 })
	if len(images) != 2 || !bytes.Contains(large.Stderr, []byte("too_large")) {
		t.Errorf("got %d images and %s\nwant 2, and word of the third", len(images), describe(large))
	}
	box.wantCell("print(1)", "1\n")
}

func (s *suite) interruptedCells(t *testing.T) {
	box, briefly := s.session(t).withContextsFor("python"), client.Options{Timeout: time.Second}
	box.wantCell("import signal, subprocess, time\nn = 5", "")
	for _, source := range []string{"while True: pass", "subprocess.run('trap \"\" INT; sleep 600', shell=True)", "import asyncio\nawait asyncio.sleep(600)"} {
		wantStatus(t, box.cell(source, briefly), wire.StatusTimedOut)
		box.wantCell("n", "<text/plain>5")
	}
	for _, source := range []string{"import signal\nsignal.signal(2, signal.SIG_IGN)\nwhile True: pass", "import os; os._exit(3)"} {
		wantNotice(t, box.cell(source, briefly), wire.NoticeContextReset)
		wantNotice(t, box.cell("1", client.Options{}), wire.NoticeContextReset)
		box.wantCell("'n' in dir()", "<text/plain>False")
	}
}

func (s *suite) cellVariables(t *testing.T) {
	box := s.session(t).withContextsFor("python")
	box.Want(`mkdir lib scratch; touch lib/found.py; printf 'import os\nall = dict(os.environ)\nmode = os.getenv("MODE")' > early.py`, "")
	const source = `import importlib.util, locale, os, sys, tempfile, time
print(time.strftime("%z"), bool(importlib.util.find_spec("found")), os.path.basename(tempfile.gettempdir()), sys.dont_write_bytecode,
      open(os.devnull).encoding.lower(), os.getenv("LANG"), os.getenv("TZ"))`
	usual := box.OK(python(source))
	for name, value := range map[string]string{
		"TZ": "JST-9", "PYTHONPATH": "lib", "TMPDIR": "scratch", "PYTHONDONTWRITEBYTECODE": "1", "LANG": "C", "LC_ALL": "none.UTF-8", "PYTHONUNBUFFERED": "1",
	} {
		with := client.Options{Env: map[string]string{name: value}}
		if alone, cell := box.Do(python(source), with), box.cell(source, with); alone.ExitCode != 0 || !bytes.Equal(alone.Stdout, cell.Stdout) {
			t.Errorf("with %s=%s, a cell gave %s\nand code with no context %s", name, value, describe(cell), describe(alone))
		}
		box.wantCell(source, usual)
	}

	first := client.Options{Env: map[string]string{"MODE": "first", "OTHER": "1"}}
	wantStatus(t, box.cell("import early", first), wire.StatusCompleted)
	first.Env["OTHER"] = "2"
	wantStatus(t, box.cell("import early", first), wire.StatusCompleted)
	for _, name := range []string{"MODE", "PYTHONHASHSEED", "PYTHONOPTIMIZE", "LD_LIBRARY_PATH"} {
		r := box.cell("ran = True", client.Options{Env: map[string]string{name: "2"}})
		wantRefusal(t, r, wire.CodeInvalidRequest)
		if !strings.Contains(r.Error.Message, name) {
			t.Errorf("got %q, want it to name %s", r.Error.Message, name)
		}
	}
	box.wantCell("'ran' in dir(), early.mode", "<text/plain>(False, 'first')")
}

func (s *suite) startUpVariables(t *testing.T) {
	box := s.session(t).withContextsFor("python")
	const source = `import os, sys; print(hash("a"), sys.flags.optimize, os.getenv("LD_LIBRARY_PATH"), os.getenv("OMP_NUM_THREADS"))`
	with := client.Options{Env: map[string]string{"PYTHONHASHSEED": "7", "PYTHONOPTIMIZE": "1", "LD_LIBRARY_PATH": "/nowhere", "OMP_NUM_THREADS": "2"}}
	alone := box.Do(python(source), with)
	for range 2 {
		if cell := box.cell(source, with); cell.ExitCode != 0 || !bytes.Equal(alone.Stdout, cell.Stdout) {
			t.Fatalf("a cell gave %s\nand code with no context %s", describe(cell), describe(alone))
		}
	}
	box.wantCell(`os.getenv("PYTHONHASHSEED"), os.getenv("OMP_NUM_THREADS"), sys.argv`, "<text/plain>(None, None, [''])")
	wantRefusal(t, box.cell(source, client.Options{Env: map[string]string{"PYTHONHASHSEED": "8"}}), wire.CodeInvalidRequest)

	// These only look like the linker's and Python's.
	alike := client.Options{Env: map[string]string{"LD_SDK_KEY": "a", "PYTHONANYWHERE_SITE": "b"}}
	if r := box.cell(`print(os.environ["LD_SDK_KEY"], os.environ["PYTHONANYWHERE_SITE"])`, alike); string(r.Stdout) != "a b\n" {
		t.Errorf("got %s\nwant both variables", describe(r))
	}
}

func (s *suite) libraryVariables(t *testing.T) {
	box := s.session(t).withContextsFor("python")
	threads := func(n string) client.Options { return client.Options{Env: map[string]string{"OMP_NUM_THREADS": n}} }
	box.wantCell("import math, zlib", "")
	for _, source := range []string{"import ctypes", "pass"} {
		if r := box.cell(source, threads("2")); r.ExitCode != 0 {
			t.Fatalf("%s: got %s", source, describe(r))
		}
	}
	wantRefusal(t, box.cell("pass", threads("3")), wire.CodeInvalidRequest)
}
