package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestBackup_RestoredRunsNothingAgainAndRevivesNoKey(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]struct{ wiped, workerRestarts bool }{
		"over the running fleet":              {},
		"on empty servers":                    {wiped: true},
		"on servers that a worker has joined": {wiped: true, workerRestarts: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, dir := rig.NewCluster(t, binDir, 1), t.TempDir()
			w := c.NewWorker().Start(fleetPlainConfig)
			agent := &rawAgent{t: t, client: c.Client()}
			backup, kept, revoked := filepath.Join(dir, "backup"), filepath.Join(dir, "kept"), filepath.Join(dir, "revoked")
			c.Yardctl("tenants", "add", "globex", "--running", "7").WantStatus(0)
			c.Yardctl("keys", "add", "--tenant", "globex", "--agent", "kept", "--out", kept).WantStatus(0)
			c.Yardctl("keys", "add", "--tenant", "default", "--agent", "revoked", "--out", revoked).WantStatus(0)
			tally := func(word string) *client.Task {
				return agent.start(client.Command("echo "+word+" | tee -a tally"), client.Options{ID: word})
			}
			again := func(task *client.Task) *client.Task {
				task, err := agent.client.Task(task.Handle(), nil, nil)
				check(t, err)
				return task
			}
			records := func() int { return strings.Count(c.Yardctl("audit", "--json").Stdout, `"id":"before"`) }

			agent.wantResult(tally("before"), wire.StatusCompleted, "")
			testfleet.Await(t, "the first job's audit record, which follows its result", func() bool { return records() > 0 })
			server := agent.start(client.Command("read line; echo $line"), client.Options{Background: true})
			gate := agent.start(client.Command("sleep 600"), client.Options{})
			waiting := tally("waiting")
			awaitJobs(t, c, "running running waiting")
			c.Yardctl("backup", backup).WantStatus(0)
			check(t, gate.Cancel(testfleet.Context(t)))
			agent.wantResult(waiting, wire.StatusCompleted, "")
			after := tally("after")
			agent.wantResult(after, wire.StatusCompleted, "")
			c.Yardctl("keys", "revoke", "--tenant", "default", "--agent", "revoked").WantStatus(0)
			testfleet.Await(t, "the worker's copy of the revocation", func() bool {
				text, _ := os.ReadFile(filepath.Join(w.NodeDir(), "revoked"))
				return strings.Count(string(text), "\n") > 1 // one is the shared key's
			})

			if how.workerRestarts {
				w.Signal(syscall.SIGKILL)
			}
			if how.wiped {
				c.Wipe()
			}
			if how.workerRestarts {
				w.Start(fleetPlainConfig)
			}
			c.Yardctl("restore", backup).WantStatus(0)
			c.Yardctl("restore", backup).WantStatus(0)

			runAs(t, revoked, "submit", "profiles").WantStatus(125).WantInStderr("NATS refuses")
			runAs(t, kept, "submit", "run", "--", "echo kept").Want(0, "kept\n")
			c.Yardctl("tenants", "list", "--json").WantInStdout(`"running":7`)
			wantEqual(t, "the retry of a saved result", string(agent.wantResult(tally("before"), wire.StatusCompleted, "").Stdout), "before\n")
			status, code := wire.StatusCompleted, wire.Code("")
			if how.wiped {
				status, code = wire.StatusInterrupted, wire.CodeSessionUnavailable
			}
			agent.wantResult(again(waiting), status, code)
			agent.wantResult(tally("waiting"), status, code)
			agent.wantResult(again(after), status, code)
			for _, word := range []string{"a", "b", "c", "d"} {
				wantEqual(t, "a new job", string(agent.wantResult(tally(word), wire.StatusCompleted, "").Stdout), word+"\n")
			}
			agent.wantOutput("", "xargs < tally", "before waiting after a b c d\n")
			if how.workerRestarts {
				agent.wantResult(server, status, code)
			} else {
				check(t, server.Write(testfleet.Context(t), []byte("fed\n")))
				wantEqual(t, "the job that ran through it", string(agent.wantResult(server, wire.StatusCompleted, "").Stdout), "fed\n")
			}
			awaitJobs(t, c, "")
			wantEqual(t, "the first job's audit records", records(), 1)
		})
	}
}

func TestBackup_ThatIsDamagedOrAnotherFleetsChangesNothing(t *testing.T) {
	t.Parallel()
	c, other, backup := rig.NewCluster(t, binDir, 1), rig.NewCluster(t, binDir, 1), filepath.Join(t.TempDir(), "backup")
	c.Yardctl("backup", backup).WantStatus(0)
	c.Yardctl("backup", backup).WantStatus(1).WantInStderr("not empty")
	c.Wipe()
	other.Yardctl("restore", backup).WantStatus(1).WantInStderr("another fleet")
	files, err := os.ReadDir(backup)
	check(t, err)
	for _, file := range files {
		whole := readFile(t, backup, file.Name())
		flipped := []byte(whole)
		flipped[len(whole)/2] ^= 1
		for _, damaged := range []string{string(flipped), whole[:len(whole)/2]} {
			writeFile(t, backup, file.Name(), damaged)
			c.Yardctl("restore", backup).WantStatus(1).WantInStderr("damaged")
		}
		check(t, os.Remove(filepath.Join(backup, file.Name())))
		c.Yardctl("restore", backup).WantStatus(1).WantInStderr("nothing was changed")
		writeFile(t, backup, file.Name(), whole)
	}
	for _, fleet := range []*rig.Cluster{c, other} {
		streams, err := filepath.Glob(filepath.Join(fleet.Folder(0), "data", "jetstream", "*", "streams", "SY_*"))
		check(t, err)
		wantEqual(t, "the streams", len(streams), 0)
	}
	c.Yardctl("restore", backup).WantStatus(0).WantInStdout("restored 1 tenants")
}
