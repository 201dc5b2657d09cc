//go:build chaos

package chaos

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The installer leaves a trace of each run.
const currentConfig = `
profiles:
  default:
    policy: {timeout: 10m, package_install: {ecosystems: [node]}}
    local: {package_installers: {node: [sh, -c, 'echo "$@" >> /workspace/installs', sh]}}
`

const oldConfig = "worker: {max_protocol: 1}" + currentConfig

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

func (r *resident) wantInstall(name string, code wire.Code, trace string) {
	r.t.Helper()
	if _, err := r.client.Do(testfleet.Context(r.t), client.Install("node", name), r.options); wire.CodeOf(err) != code {
		r.t.Errorf("%s: installing %s gave %v, want the code %q", r.options.Session, name, err, code)
	}
	r.want("cat installs", trace)
}

// Each round's sandboxes were made by the build that it replaces, so each build drives the other's guests.
func TestRollingDeployAndBack(t *testing.T) {
	old := releasedDir
	y := startYard(t, old, oldConfig)
	agent := y.Client()
	l := startLoad(t, agent, 9)
	moveIn(t, agent, "before").wantUndisturbed()
	(&resident{t: t, client: agent, options: client.Options{Session: "before"}}).wantInstall("too-new", wire.CodeUnsupportedProtocol, "")

	for _, round := range []struct {
		name, bin, config string
		checkStatus       int
		code              wire.Code
		trace             string
	}{
		{"forward", binDir, currentConfig, 0, "", "left-pad\n"},
		{"back", old, oldConfig, 1, wire.CodeUnsupportedProtocol, ""},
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
			w.Bin = round.bin
			w.Start(round.config)
		}
		l.advance(200)
		y.Yardctl("status", "--check").WantStatus(round.checkStatus)
		for _, r := range residents {
			r.wantUndisturbed()
			r.wantInstall("left-pad", round.code, round.trace)
		}
	}
	if found := l.check(y.Cluster); len(found) > 0 || l.unavailable.Load() > 0 {
		t.Errorf("the agent heard of an outage %d times%s", l.unavailable.Load(), found)
	}
}
