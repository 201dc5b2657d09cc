package e2e

import (
	"context"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestTaskEndings(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "ATaskThatIsCutShortIsRefused", func(_ *testing.T, sh shell) {
		for _, sh := range []shell{sh, sh.with("--id", "nightly-2031", "--timeout", "30s")} {
			task := sh.detach("echo whole")
			f.Submit(sh.t, "result", "--wait", task).Want(0, "whole\n")
			for cut := 1; cut <= 4; cut++ {
				f.Submit(sh.t, "result", task[:len(task)-cut]).Want(125, "").WantInStderr(string(wire.CodeInvalidRequest), "whole")
			}
		}
	})
	subtest(t, f, "AHangUpCancelsTheJob", func(_ *testing.T, sh shell) {
		p := sh.start(nil, nil, "run", "echo started; sleep 300")
		p.Await("started")
		p.Signal(syscall.SIGHUP)
		p.Wait().Want(130, "started\n")
		sh.run("echo free").Want(0, "free\n")
	})
	subtest(t, f, "UnderNohupAHangUpLeavesTheJob", func(t *testing.T, _ shell) {
		stdin, feed := newPipe(t)
		cmd := f.Command("submit", "run", "--session", t.Name(), "--stdin", "echo started; cat")
		cmd.Path, cmd.Args, cmd.Stdin = "/bin/sh", append([]string{"sh", "-c", `trap "" HUP; exec "$@"`, "sh", cmd.Path}, cmd.Args[1:]...), stdin
		p := providertest.Start(t, cmd)
		p.Await("started")
		p.Signal(syscall.SIGHUP)
		_, err := feed.WriteString("alive\n")
		check(t, err)
		p.Await("alive")
		feed.Close()
		p.Wait().Want(0, "started\nalive\n")
	})
	subtest(t, f, "AGetRemovesWhatAKilledOneLeftAndSparesARunningOne", func(t *testing.T, sh shell) {
		dir := t.TempDir()
		staged := func() []string {
			paths, err := filepath.Glob(filepath.Join(dir, ".sandyard-get-*"))
			check(t, err)
			return paths
		}
		stagedWithContent := func(n int) {
			providertest.Eventually(t, "a get to begin", func() bool {
				paths, _ := filepath.Glob(filepath.Join(dir, ".sandyard-get-*", "content"))
				return len(paths) == n
			})
		}
		other := sh.with("--session", t.Name()+" other")
		sh.run("echo slow > slow").WantStatus(0)
		other.run("echo quick > quick").WantStatus(0)
		release := sh.hold()
		running := sh.start(nil, nil, "get", "slow", dir)
		stagedWithContent(1)
		want := staged()
		killed := sh.start(nil, nil, "get", "slow", dir)
		stagedWithContent(2)
		killed.Signal(os.Kill)
		killed.Wait()

		other.submit("get", "quick", dir).WantStatus(0)
		wantEqual(t, "staging folders", staged(), want)
		release()
		running.Wait().WantStatus(0)
		wantEqual(t, "the running get's file", readFile(t, dir, "slow"), "slow\n")
		wantEqual(t, "staging folders in the end", staged(), nil)
	})
	subtest(t, f, "ATaskThatIsNeverWaitedForKeepsNoSubscription", func(t *testing.T, _ shell) {
		// The NATS client runs a goroutine for each subscription, which inherits the labels of the one that subscribed.
		subscribed := func() bool {
			var profile strings.Builder
			check(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
			return strings.Contains(profile.String(), t.Name())
		}
		c := f.Client(t)
		_, _, err := c.Profiles(t.Context()) // which makes the one subscription that is the client's own, for replies
		check(t, err)
		start := func(session string) (task *client.Task) {
			pprof.Do(t.Context(), pprof.Labels("test", t.Name()), func(ctx context.Context) {
				var err error
				task, _, err = c.Start(ctx, client.Command("echo out"), client.Options{Session: t.Name() + session, Stdout: new(strings.Builder)})
				check(t, err)
			})
			return task
		}
		cancelled, read, late := start("cancelled"), start("read"), start("late")
		wantEqual(t, "subscribed after Start", subscribed(), true)
		check(t, cancelled.Cancel(t.Context()))
		_, _, err = read.Logs(t.Context(), wire.Offsets{})
		check(t, err)

		providertest.Eventually(t, "the subscriptions to end", func() bool { return !subscribed() })
		result, err := late.Wait(t.Context())
		check(t, err)
		wantEqual(t, "stdout of a late Wait", string(result.Stdout), "out\n")
	})
}
