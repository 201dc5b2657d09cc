package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestContexts(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	subtest(t, f, "values print and files are saved", func(t *testing.T, s shell) {
		cell, dir := s.with("--context", "main"), t.TempDir()
		cell.submit("code", "n = 6\nclass P:\n    __repr__ = lambda _: 'P'\n    _repr_png_ = lambda _: b'png'").Want(0, "")
		cell.submit("code", "n * 7").Want(0, "42\n")
		cell.submit("code", "P()").Want(0, "P\n").WantInStderr("--out-dir")
		for range 2 {
			cell.submit("code", "--out-dir", dir, "P()").WantStatus(0)
		}
		wantEqual(t, "the files", readFile(t, dir, "output-1.png")+readFile(t, dir, "output-2.png"), "pngpng")
		cell.submit("code", "--json", "n").WantInStdout(`"outputs":[{"mime":"text/plain","data_base64":"Ng=="`)
		cell.submit("code", "1 +").WantStatus(1).WantInStderr("SyntaxError", "<cell ")
		cell.submit("code", "raise SystemExit(3)").WantStatus(3)
		cell.submit("code", "n").Want(0, "6\n")
		cell.wantRefusal(wire.CodeCapabilityUnsupported, "code", "-l", "ruby", "true")
		cell.wantRefusal(wire.CodeInvalidRequest, "code", "--background", "1")
	})
	subtest(t, f, "commands, bash code and batch lines share a shell", func(t *testing.T, s shell) {
		lasting := s.with("--context", "main")
		lasting.submit("run", "--", "mkdir d; v=1").Want(0, "")
		lasting.submit("code", "-l", "bash", "--cwd", "d", "declare -a list=($v 2)").Want(0, "")
		lasting.submit("code", "v = 'Python has its own'").Want(0, "")
		line := `{"op":"run","session":"batch","context":"main","command":"n=$((n + 1)); echo $n"}` + "\n"
		wantContains(t, s.feed(line+line, "batch").WantStatus(0).Stdout, `"stdout":"1\n"`, `"stdout":"2\n"`)
		lasting.wantRefusal(wire.CodeInvalidRequest, "run", "--background", "true")
		lasting.submit("run", "--", "echo ${PWD##*/} ${list[@]}; exit 3").Want(3, "d 1 2\n").WantInStderr("context_reset")
	})
	subtest(t, f, "five hundred cells in ten sessions", func(t *testing.T, s shell) {
		var lines strings.Builder
		for i := range 500 {
			fmt.Fprintf(&lines, `{"id":"%d","op":"code","session":"c%d","context":"main","code":"k = globals().get('k', 0) + 1\nprint(%[1]d, k)"}`+"\n", i, i%10)
		}
		printed := map[string]string{}
		for line := range strings.Lines(s.feed(lines.String(), "batch").WantStatus(0).Stdout) {
			r := parse[printedResult](t, line)
			printed[r.ID] += r.Stdout
		}
		for i := range 500 {
			wantEqual(t, "a cell's output", printed[fmt.Sprint(i)], fmt.Sprintln(i, i/10+1))
		}
	})
	t.Run("children and later packages", func(t *testing.T) {
		t.Parallel()
		box := f.Session(t, "default")
		cell := func(source string, timeout time.Duration) *client.Result {
			return box.Do(client.Code("python", source), client.Options{Context: "main", Timeout: timeout})
		}
		wantCell := func(source, want string) {
			t.Helper()
			r := cell(source, 0)
			got := string(r.Stdout)
			for _, output := range r.Outputs {
				got += fmt.Sprintf("<%s>%s", output.Mime, output.Data)
			}
			if r.Status != wire.StatusCompleted || r.ExitCode != 0 || got != want || len(r.Notices) > 0 {
				t.Fatalf("%s: got %s, want %q and no notice", source, rawJSON(r), want)
			}
		}
		box.Want("echo 'x = 2' | tee token.py > mine.py", "")
		wantCell("import mine\nmine.x", "<text/plain>2")
		noisy := cell("import multiprocessing, os, site, subprocess\nearlier = subprocess.Popen('while echo noise; do sleep 0.01; done', shell=True, stdout=2)", 0)
		if noisy.ExitCode != 0 || len(noisy.Stdout) > 0 || len(noisy.Notices) != 1 || noisy.Notices[0].Code != wire.NoticeOutputCut {
			t.Fatalf("a cell whose child prints on gave %s, want only the notice output_cut", rawJSON(noisy))
		}
		cell("subprocess.run(['sleep', '600'])", 300*time.Millisecond)
		if r := cell("earlier.poll() is None", 0); len(r.Outputs) != 1 || string(r.Outputs[0].Data) != "True" || len(r.Stderr) > 0 {
			t.Errorf("an earlier cell's child was killed, or shows in a later one: %s", rawJSON(r))
		}
		wantCell("def twice(x): return 2 * x\nwith multiprocessing.Pool(2) as pool: print(pool.map(twice, [1, 2]))", "[2, 4]\n")
		wantCell("if os.fork(): os.wait()", "")
		wantEqual(t, "importing too early", cell("import late", 0).ExitCode, 1)
		folder := strings.TrimSpace(box.OK(client.Command("python3 -m site --user-site; true")))
		box.Want(fmt.Sprintf("mkdir -p %s; echo 'x = 1' > %s", folder, filepath.Join(folder, "late.py")), "")
		wantCell("import late\nlate.x", "<text/plain>1")
	})
}

func TestContextOutlivesItsWorkerAndSaysWhenItsSandboxStopped(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	cell := newShell(t, f).with("--context", "main")
	cell.submit("code", "n = 5").WantStatus(0)
	f.KillWorker(t)
	cell.submit("code", "n").Want(0, "5\n")
	f.Worker(t, "stop").WantStatus(0)
	cell.submit("code", "n").WantStatus(1).WantInStderr("context_reset")
}
