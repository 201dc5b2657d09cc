package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestLocalFleet_IsStartedOnceByManyWhoRace(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "")
	var racers []*providertest.Process
	for i := range 20 {
		racers = append(racers, providertest.Start(t, f.Command("submit", "run", "--session", fmt.Sprint(i%4), fmt.Sprint("echo ", i))))
	}
	var said string
	for i, racer := range racers {
		said += racer.Wait().Want(0, fmt.Sprintln(i)).Stderr
	}
	wantEqual(t, "the lines on stderr", strings.Count(said, "\n"), 1)
	wantContains(t, said, "started the local fleet", fmt.Sprint(f.WorkerPID()))
	wantEqual(t, "worker.pid", readFile(t, f.Home, "worker.pid"), fmt.Sprintln(f.WorkerPID()))
	wantEqual(t, "the starts in the log", len(f.Log(t, "ready")), 1)
}

// Or $(submit run …) would wait for the fleet to exit.
func TestLocalFleet_HoldsNoPipeOfItsStarter(t *testing.T) {
	t.Parallel()
	r, w := newPipe(t)
	cmd := newFleet(t, "").Command("submit", "run", "true")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = w, w, []*os.File{w}
	providertest.Start(t, cmd).Wait().WantStatus(0)
	w.Close()
	check(t, r.SetReadDeadline(time.Now().Add(providertest.Patience)))
	_, err := io.ReadAll(r)
	check(t, err)
}

func TestLocalFleet_WorksInAStateDirectoryWithALongPath(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "profiles: {default: {}, plain: {type: subprocess}}")
	f.Home = filepath.Join(f.Home, strings.Repeat(strings.Repeat("long, ü: ", 20)+"/", 4))
	for _, profile := range []string{"default", "plain"} {
		f.Submit(t, "run", "--profile", profile, "echo a > f").WantStatus(0)
		f.KillWorker(t)
		f.Submit(t, "run", "--profile", profile, "cat f").Want(0, "a\n")
	}
}

func TestLocalFleet_ExitsOnlyWhenIdle(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "profiles: {default: {idle_timeout: 1}}")
	dev := providertest.Start(t, f.Command("worker", "dev", "--idle-exit", "4s"))
	providertest.Eventually(t, "the fleet to start", func() bool { return f.WorkerPID() != 0 })
	sh := newShell(t, f)
	task := sh.detach("sleep 7; echo a > f")
	f.Worker(t, "dev").WantStatus(1).WantInStderr("already running")

	dev.Wait().WantStatus(0).WantInStderr(`"event":"idle_exit"`)
	wantEqual(t, "the guests", recordedGuests(t, f, "local"), nil)
	sh.submit("result", task).Want(0, "").WantInStderr("started the local fleet")
	sh.run("cat f").Want(0, "a\n")
}

func wantEnded(t *testing.T, guests []process.Identity) {
	t.Helper()
	wantEqual(t, "there were guests", len(guests) > 0, true)
	for _, guest := range guests {
		wantEqual(t, "a guest is running", guest.Running(), false)
	}
}

func TestStop_EndsJobsAndSandboxesAndKeepsFiles(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "")
	f.Worker(t, "stop").WantStatus(0).WantInStderr("not running")
	sh := newShell(t, f)
	job := sh.start(nil, nil, "run", "echo a > f; echo started; sleep 300")
	job.Await("started")
	guests := recordedGuests(t, f, "local")

	f.Worker(t, "stop").WantStatus(0).WantInStderr("stopped")
	job.Wait().Want(130, "started\n")
	wantEnded(t, guests)
	wantEqual(t, "the worker's pid", f.WorkerPID(), 0)
	sh.run("cat f").Want(0, "a\n")
}

func TestStop_IsNotUndoneByAClientThatWasWaiting(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "")
	sh := newShell(t, f)
	sh.start(nil, nil, "run", "echo started; sleep 300").Await("started")
	stdin, feed := newPipe(t)
	waiting := sh.start(stdin, nil, "batch")
	fmt.Fprintln(feed, `{"op":"run","command":"echo queued"}`)
	fmt.Fprintln(feed, `{"id":"beside","op":"run","command":"true","session":"beside"}`)
	waiting.Await("beside")
	feed.Close()

	f.Worker(t, "stop").WantStatus(0)
	queued := resultsByLine(t, waiting.Wait().Stdout)[1]
	wantEqual(t, "the waiting job's error", queued.Error.Code, wire.CodeFleetUnavailable)
	wantEqual(t, "the worker's pid", f.WorkerPID(), 0)
	sh.submit("result", "--wait", queued.Task).Want(0, "queued\n")
}

func TestStop_FindsTheSandboxesOfAKilledWorker(t *testing.T) {
	t.Parallel()
	for _, providerType := range []string{"local", "subprocess"} {
		t.Run(providerType, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, "profiles: {default: {type: "+providerType+"}}")
			f.Submit(t, "run", "sleep 300 &").WantStatus(0)
			guests := recordedGuests(t, f, providerType)
			t.Cleanup(func() { _ = guests[0].Kill(t.Context()) })
			f.KillWorker(t)
			f.Configure(t, "broken: since")
			f.Worker(t, "stop").WantStatus(0)
			wantEnded(t, guests)
		})
	}
}

func TestCredentials_NameTheFleetAndStartNone(t *testing.T) {
	t.Parallel()
	serving := startedFleet(t, "profiles: {theirs: {}}")
	agent := providertest.NewFleet(t, binDir, "", "SANDYARD_CREDS="+filepath.Join(serving.Home, "fleet", "agent.creds"))
	agent.Submit(t, "profiles").WantStatus(0).WantInStdout("theirs")
	agent.Submit(t, "run", "echo hi").Want(0, "hi\n")
	wantEqual(t, "the agent's own worker", agent.WorkerPID(), 0)

	for _, path := range []string{writeFile(t, t.TempDir(), "bad.creds", "nonsense"), filepath.Join(t.TempDir(), "absent.creds")} {
		agent := providertest.NewFleet(t, binDir, "", "SANDYARD_CREDS="+path)
		wantContains(t, newShell(t, agent).wantRefusal(wire.CodeUnauthenticated, "run", "true"), path)
	}
}
