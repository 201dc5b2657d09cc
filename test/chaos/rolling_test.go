//go:build chaos

package chaos

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The installer leaves a trace of each run.
const installConfig = `
profiles:
  default:
    policy: {timeout: 10m, package_install: {ecosystems: [node]}}
    local: {package_installers: {node: [sh, -c, 'echo "$@" >> /workspace/installs', sh]}}
`

// A resident is a session with a background process, and a job that runs until it is released.
type resident struct {
	t       *testing.T
	client  *client.Client
	options client.Options
	release func() *client.Result
}

func moveIn(t *testing.T, c *client.Client, session string) *resident {
	r := &resident{t: t, client: c, options: client.Options{Session: session}}
	r.want("touch installs; sleep 3600 >/dev/null 2>&1 & echo $! > pid", "")
	stdin, typist := io.Pipe()
	reader, stdout := io.Pipe()
	done := make(chan *client.Result, 1)
	go func() {
		result, _ := c.Do(t.Context(), client.Command("echo once >> runs; echo; cat > typed"), client.Options{Session: session, Stdin: stdin, Stdout: stdout})
		stdout.Close()
		done <- result
	}()
	_, err := reader.Read(make([]byte, 1))
	testfleet.Check(t, err)
	r.release = func() *client.Result {
		_, err := io.WriteString(typist, "late\n")
		typist.CloseWithError(err)
		return <-done
	}
	return r
}

func (r *resident) want(command, stdout string) {
	r.t.Helper()
	if result, err := r.client.Do(testfleet.Context(r.t), client.Command(command), r.options); err != nil || string(result.Stdout) != stdout || len(result.Notices) > 0 {
		r.t.Errorf("%s: %s printed %q, with %v and %v; want %q", r.options.Session, command, result.Stdout, err, result.Notices, stdout)
	}
}

func (r *resident) wantUndisturbed() {
	r.t.Helper()
	if result := r.release(); result.Status != wire.StatusCompleted || result.ExitCode != 0 {
		r.t.Errorf("%s: the long job ended %s, with %v", r.options.Session, result.Status, result.Err())
	}
	r.want("cat runs typed; kill -0 $(cat pid) && echo alive", "once\nlate\nalive\n")
}

// A build is what the workers run for a while.
type build struct {
	bin, config string
	// takesNode says that its protocol has installs for Node.
	takesNode bool
}

// wantInstall requires the install to run once if the build takes it, and to be refused otherwise.
func (r *resident) wantInstall(b build) {
	r.t.Helper()
	code, trace := wire.CodeUnsupportedProtocol, ""
	if b.takesNode {
		code, trace = "", "left-pad\n"
	}
	_, err := r.client.Do(testfleet.Context(r.t), client.Install("node", "left-pad"), r.options)
	if wire.CodeOf(err) != code {
		r.t.Errorf("%s: the install gave %v, want the code %q", r.options.Session, err, code)
	}
	r.want("cat installs", trace)
}

// startReleasedAgent has the released submit count in one Python context until stop is called.
// A cell that is lost or run twice, or a sandbox that is replaced, shows in the count.
func startReleasedAgent(t *testing.T, credentials string) (stop func()) {
	var stopping atomic.Bool
	var counter conc.WaitGroup
	counter.Go(func() {
		for n := 1; !stopping.Load(); n++ {
			cmd := exec.CommandContext(testfleet.Context(t), filepath.Join(releasedDir, "submit"),
				"code", "--session", "released", "--context", "main", `n = globals().get("n", 0) + 1; print(n)`)
			var stderr strings.Builder
			cmd.Env, cmd.Stderr = []string{"SANDYARD_CREDS=" + credentials}, &stderr
			stdout, err := cmd.Output()
			if err != nil || string(stdout) != fmt.Sprintln(n) {
				t.Errorf("the released submit's cell %d printed %q (%v): %s", n, stdout, err, &stderr)
				return
			}
		}
	})
	stop = func() {
		stopping.Store(true)
		counter.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestRollingDeployAndBack(t *testing.T) {
	t.Run("FromTheRelease", func(t *testing.T) {
		y := startYard(t, releasedDir, installConfig)
		defer startReleasedAgent(t, y.Agent())()
		y.deployAndRollBack(build{releasedDir, installConfig, true})
	})
	t.Run("FromProtocol1", func(t *testing.T) {
		old := build{releasedDir, "worker: {max_protocol: 1}" + installConfig, false}
		startYard(t, old.bin, old.config).deployAndRollBack(old)
	})
}

// Each round's sandboxes were made by the build that it replaces, so each build drives the other's guests.
func (y *yard) deployAndRollBack(old build) {
	t, agent := y.t, y.Client()
	l := startLoad(t, agent, 9)
	before := moveIn(t, agent, "before")
	before.wantUndisturbed()
	before.wantInstall(old)

	for _, round := range []struct {
		name        string
		to          build
		checkStatus int
	}{
		{"forward", build{binDir, installConfig, true}, 0},
		{"back", old, 1},
	} {
		var residents []*resident
		for i := range 6 {
			residents = append(residents, moveIn(t, agent, fmt.Sprint(round.name, i)))
		}
		for i, w := range y.workers {
			l.advance(200)
			if status := y.Yardctl("status", "--check"); i > 0 && !strings.Contains(status.Stdout, "do not upgrade agents") {
				t.Errorf("in the middle of the deploy: %s", status)
			}
			w.Signal(syscall.SIGTERM)
			w.Bin = round.to.bin
			w.Start(round.to.config)
		}
		l.advance(200)
		y.Yardctl("status", "--check", "--check-agents").WantStatus(round.checkStatus)
		for _, r := range residents {
			r.wantUndisturbed()
			r.wantInstall(round.to)
		}
	}
	if found := l.check(y.Cluster); len(found) > 0 || l.unavailable.Load() > 0 {
		t.Errorf("the agent heard of an outage %d times%s", l.unavailable.Load(), found)
	}
}
