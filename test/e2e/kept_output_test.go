package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const keptOutputConfig = `
default_profile: default
profiles:
  default: {}
  sleepy: {idle_timeout: 1s}
  small: {policy: {disk_mb: 10}}
  once: {scope: per_call}
`

// finished returns the task of a command that has ended with nobody reading it.
func (s shell) finished(command string) string {
	s.t.Helper()
	task := s.detach(command)
	s.submit("result", "--wait", "--json", task)
	return task
}

// wantLoss requires a failing status, and the exact count of the bytes of stdout that did not come.
func wantLoss(t *testing.T, o providertest.Outcome, size int) {
	t.Helper()
	o.WantStatus(125).WantInStderr("output_lost: ", fmt.Sprintf(" %d bytes of stdout", size-len(o.Stdout)))
}

func TestKeptOutput(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, keptOutputConfig)
	lines := counted(200000)

	subtest(t, f, "ComesWholeHoweverItIsAskedFor", func(t *testing.T, sh shell) {
		task := sh.detach("seq 200000; seq 200000 >&2; exit 3")
		for _, args := range [][]string{{"--wait", task}, {task}, {"--follow", task}} {
			wantEqual(t, "stderr is whole", sh.submit("result", args...).Want(3, lines).Stderr == lines, true)
		}
		wantEqual(t, "stderr is whole", sh.submit("logs", task).Want(0, lines).Stderr == lines, true)
		sh.submit("logs", task, "--offset", "700000").Want(0, lines[700000:])
		sh.run("ls -A").Want(0, "")
	})
	subtest(t, f, "ComesAgainUnderARepeatedID", func(_ *testing.T, sh shell) {
		for range 2 {
			sh.with("--id", "command").run("seq 200000; echo >> ran").Want(0, lines)
			sh.submit("code", "--id", "cell", "--context", "c", "for n in range(200000): print(n + 1)").Want(0, lines)
		}
		release := sh.hold()
		sh.with("--id", "command").run("seq 200000; echo >> ran").Want(0, lines)
		release()
		sh.run("wc -l < ran").Want(0, "1\n")
	})
	subtest(t, f, "ComesToAReaderWhoJoinsARunningJob", func(_ *testing.T, sh shell) {
		task := strings.TrimSpace(sh.with("--background").run("seq 1000000; touch printed; read -r _; echo end").WantStatus(0).Stdout)
		sh.run("until [ -e printed ]; do sleep 0.05; done").WantStatus(0)
		p := sh.start(nil, nil, "result", "--follow", task)
		p.Await("\n1000000\n")
		sh.submit("input", task, "go").WantStatus(0)
		p.Wait().Want(0, counted(1000000)+"end\n")
	})
	subtest(t, f, "OutlastsAnIdleStop", func(t *testing.T, sh shell) {
		sh = sh.with("--profile", "sleepy")
		task := sh.finished("seq 200000")
		providertest.Eventually(t, "the idle stop", func() bool {
			sessions, err := f.Client(t).Sessions(t.Context(), "sleepy", "")
			return err == nil && len(sessions) == 1 && !sessions[0].Awake
		})
		sh.submit("result", task).Want(0, lines)
	})
	subtest(t, f, "OfManyJobsComesToReadersWhoAreLate", func(t *testing.T, sh shell) {
		tasks := make([]*client.Task, 70)
		outputs := make([]bytes.Buffer, len(tasks))
		for i := range tasks {
			r, err := f.Client(t).Do(t.Context(), client.Command("seq 200000"), client.Options{Session: t.Name(), Background: i%2 == 0, Detach: true})
			check(t, err)
			tasks[i], err = f.Client(t).Task(r.Task, &outputs[i], nil)
			check(t, err)
		}
		sh.run("true").WantStatus(0)
		for i, task := range tasks {
			_, err := task.Wait(t.Context())
			check(t, err)
			wantEqual(t, fmt.Sprint("output ", i, " is whole"), outputs[i].String() == lines, true)
		}
	})
	subtest(t, f, "IsWholeAtItsLimitAndAFailureWellPastIt", func(t *testing.T, sh shell) {
		const limit = 64 << 20
		got := sh.submit("result", sh.finished(fmt.Sprint("seq 9000000 | head -c ", limit))).WantStatus(0).Stdout
		wantEqual(t, "stdout is whole", got == counted(9000000)[:limit], true)

		task := sh.finished("seq 9000000")
		for _, subcommand := range []string{"result", "logs"} {
			o := sh.submit(subcommand, task)
			wantLoss(t, o, len(counted(9000000)))
			wantEqual(t, "most of it came, with its end", len(o.Stdout) >= limit && strings.HasSuffix(o.Stdout, "\n9000000\n"), true)
		}
	})
	subtest(t, f, "GoesAtADestroy", func(t *testing.T, sh shell) {
		task := sh.finished("seq 200000")
		f.Submit(t, "destroy", t.Name()).WantStatus(0)
		for _, subcommand := range []string{"result", "logs"} {
			wantLoss(t, sh.submit(subcommand, task), len(lines))
		}
		r := parse[printedResult](t, sh.submit("result", "--json", task).Stdout)
		wantEqual(t, "kept and dropped", len(r.Stdout)+r.StdoutDropped, len(lines))

		for _, w := range []io.Writer{io.Discard, nil} {
			reader, err := f.Client(t).Task(task, w, nil)
			check(t, err)
			_, err = reader.Wait(t.Context())
			wantEqual(t, "the caller got output_lost", wire.CodeOf(err) == "output_lost", w != nil)
		}
	})
	subtest(t, f, "ThatAJobHasDamagedIsAFailure", func(_ *testing.T, sh shell) {
		task := sh.finished("seq 200000")
		sh.run("f=$(echo ~/.sandyard/logs/*.out); { head -c 8 $f; head -c 1288895 /dev/zero; } > zeros; mv zeros $f").WantStatus(0)
		sh.submit("result", task).WantStatus(125)
		sh.run("truncate -s 500000 ~/.sandyard/logs/*.out").WantStatus(0)
		sh.submit("result", task).WantStatus(125)
	})
	subtest(t, f, "StaysWithinAShareOfTheDiskLimit", func(_ *testing.T, sh shell) {
		sh = sh.with("--profile", "small")
		var task string
		for range 10 {
			task = sh.finished("seq 200000")
		}
		sh.submit("result", task).Want(0, lines)
		sh.run("seq 3000000; sleep 1.5").Want(0, counted(3000000))
		sh.run("test $(cat ~/.sandyard/logs/* 2>/dev/null | wc -c) -le 2621440").WantStatus(0)
	})
	subtest(t, f, "OfASandboxForOneCallComesOnlyLive", func(t *testing.T, sh shell) {
		sh = sh.with("--profile", "once")
		sh.run("seq 200000").Want(0, lines)
		task := sh.finished("seq 200000")
		providertest.Eventually(t, "the sandbox to go", func() bool { return sh.submit("result", task).Status == 125 })
	})
	subtest(t, f, "IsNoFileWhileItFitsInTheResult", func(_ *testing.T, sh shell) {
		sh.run(fmt.Sprint("head -c ", wire.MaxOutputBytes, " /dev/zero")).WantStatus(0)
		sh.run("test ! -e ~/.sandyard/logs").WantStatus(0)
	})
}

// workspaces returns the host's folders of all the fleet's local sandboxes.
func workspaces(t *testing.T, f *providertest.Fleet) []string {
	t.Helper()
	dirs, err := filepath.Glob(filepath.Join(f.Home, "fleet", "node", "local", "volumes", "*", "workspace"))
	check(t, err)
	return dirs
}

// awaitInWorkspaces returns once n sandboxes have a file of that name.
func awaitInWorkspaces(t *testing.T, f *providertest.Fleet, n int, name string) {
	t.Helper()
	providertest.Eventually(t, fmt.Sprintf("%d jobs to make %q", n, name), func() bool {
		found := 0
		for _, dir := range workspaces(t, f) {
			if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
				found++
			}
		}
		return found == n
	})
}
