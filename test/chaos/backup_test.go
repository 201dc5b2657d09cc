//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

const backupConfig = "profiles: {default: {}}\n"

// appendTo sends a request that adds its number to its session's file, with another that is new at every run.
func appendTo(ctx context.Context, c *client.Client, session string, n int) *client.Result {
	action := client.Command(fmt.Sprintf(`echo %d $SRANDOM >> tally; tail -n 1 tally`, n))
	for {
		r, _ := c.Do(ctx, action, client.Options{Session: session, ID: strconv.Itoa(n)})
		if r.Worker != "" || wire.CodeOf(r.Err()) != wire.CodeFleetUnavailable || ctx.Err() != nil {
			return r
		}
	}
}

// Under load, a back-up is restored over the running cluster, and then on servers that have all lost their disks.
func TestBackupAndRestore(t *testing.T) {
	const sessions, senders, stage = 6, 3, 100
	c, backup := rig.NewCluster(t, binDir, 3), filepath.Join(t.TempDir(), "backup")
	for range 2 {
		c.NewWorker().Start(backupConfig)
	}
	agent := c.Client()
	ctx, cancel := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer cancel()
	var next, answered atomic.Int64
	var ending atomic.Bool
	var answers sync.Map
	sessionOf := func(n int) string { return "s" + strconv.Itoa(n%sessions) }
	for range sessions * senders {
		load.Go(func() {
			for !ending.Load() && ctx.Err() == nil {
				n := int(next.Add(1))
				answers.Store(n, appendTo(ctx, agent, sessionOf(n), n))
				answered.Add(1)
			}
		})
	}
	advance := func() {
		goal := answered.Load() + stage
		testfleet.Await(t, "more results", func() bool { return answered.Load() >= goal })
	}

	advance()
	var saved []int // those that were answered before the back-up began
	answers.Range(func(n, _ any) bool { saved = append(saved, n.(int)); return true })
	c.Yardctl("backup", backup).WantStatus(0)
	advance()
	c.Yardctl("restore", backup).WantStatus(0).WantInStdout(" 0 requests had no result")
	advance()
	answers.Range(func(n, r any) bool {
		if r := r.(*client.Result); r.Status != wire.StatusCompleted {
			t.Errorf("with nothing lost, request %d is %s: %v", n, r.Status, r.Err())
		}
		return true
	})
	c.Wipe()
	c.Yardctl("restore", backup).WantStatus(0)
	advance()
	ending.Store(true)
	testfleet.Await(t, "every request to be answered", func() bool { return answered.Load() == next.Load() })

	for _, n := range saved {
		first, _ := answers.Load(n)
		if retry := appendTo(testfleet.Context(t), agent, sessionOf(n), n); string(retry.Stdout) != string(first.(*client.Result).Stdout) {
			t.Errorf("the retry of request %d is %s, with %q", n, retry.Status, retry.Stdout)
		}
	}
	lines := map[int]string{}
	for s := range sessions {
		file, err := agent.Do(testfleet.Context(t), client.Command("cat tally"), client.Options{Session: sessionOf(s)})
		testfleet.Check(t, err)
		for line := range strings.Lines(string(file.Stdout)) {
			n, _ := strconv.Atoi(strings.Fields(line)[0])
			if lines[n] != "" {
				t.Errorf("request %d ran twice", n)
			}
			lines[n] = line
		}
	}
	counts := map[wire.Status]int{}
	answers.Range(func(n, answer any) bool {
		r, line := answer.(*client.Result), lines[n.(int)]
		counts[r.Status]++
		if r.Status != wire.StatusInterrupted && (r.Status != wire.StatusCompleted || line == "" || string(r.Stdout) != line) {
			t.Errorf("request %d wrote %q, and is %s with %q: %v", n, line, r.Status, r.Stdout, r.Err())
		}
		return true
	})
	t.Log(counts)
}

// It takes the steps of docs/operations.md: from one server to three, a fourth, and then new URLs for all.
func TestGrowth(t *testing.T) {
	fresh := func() [2]string { return [2]string{rig.FreeAddress(), rig.FreeAddress()} }
	one, backup := rig.NewCluster(t, binDir, 1), filepath.Join(t.TempDir(), "backup")
	w, key := one.NewWorker().Start(backupConfig), filepath.Join(t.TempDir(), "key")
	one.Yardctl("tenants", "add", "globex").WantStatus(0)
	one.Yardctl("keys", "add", "--tenant", "globex", "--agent", "bob", "--out", key).WantStatus(0)
	run := func(id, want string) {
		t.Helper()
		rig.Start(t, key, filepath.Join(binDir, "submit"), "run", "--id", id, "--", "echo "+id+" >> tally; xargs < tally").Wait().Want(0, want+"\n")
	}
	awaitWhole := func(c *rig.Cluster) {
		t.Helper()
		var problems string
		defer func() {
			if problems != "" {
				t.Log("the last check said:", problems)
			}
		}()
		testfleet.Await(t, "the check to pass", func() bool {
			status := c.Yardctl("status", "--check")
			problems = status.Stderr
			return status.Status == 0
		})
	}
	repoint := func(c *rig.Cluster) {
		t.Helper()
		c.Yardctl("repoint", key, one.WorkerCredentials()).WantStatus(0)
		w.Start(backupConfig)
		awaitWhole(c)
	}
	run("a", "a")

	addresses := [][2]string{fresh(), fresh(), fresh()}
	three := one.Replan(addresses...)
	w.Signal(syscall.SIGTERM)
	one.Yardctl("backup", backup).WantStatus(0)
	one.Kill(0)
	for i := range 3 {
		three.Start(i)
	}
	three.Yardctl("restore", backup).WantStatus(0)
	repoint(three)
	run("a", "a")
	run("b", "a b")

	four := three.Replan(append(addresses, fresh())...)
	four.Start(3)
	for i := range 3 {
		four.TakeOver(three, i)
		awaitWhole(four)
	}
	run("c", "a b c") // with the credentials of before
	w.Signal(syscall.SIGTERM)
	repoint(four)

	moved := four.Replan(fresh(), fresh(), fresh(), fresh())
	w.Signal(syscall.SIGTERM)
	for i := range 4 {
		four.Kill(i)
	}
	for i := range 4 {
		moved.TakeOver(four, i)
	}
	repoint(moved)
	moved.Kill(0) // the lone server's streams have replicas now
	run("a", "a")
	run("d", "a b c d")
}
