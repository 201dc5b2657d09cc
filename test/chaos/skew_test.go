//go:build chaos

package chaos

import (
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestAgentsWhoseClocksAreWrong(t *testing.T) {
	t.Parallel()
	// The clock that this submit signs with is off by $SKEW.
	const skewedNow = `func() time.Time { text, _ := statedir.Setting("", "SKEW"); d, _ := time.ParseDuration(text); return time.Now().Add(d) }()`
	bin := buildWith(t, "pkg/client/submit.go", []string{
		"time.Now()", skewedNow,
		"import (", `import ("github.com/sandyard-project/sandyard/internal/common/statedir"`,
	}, "./cmd/submit")
	cluster := rig.NewCluster(t, binDir, 1)
	cluster.NewWorker().Start(plainConfig)
	skewed := func(skew string, args ...string) providertest.Outcome {
		return rig.Start(t, cluster.Agent(), "env", append([]string{"SKEW=" + skew, filepath.Join(bin, "submit")}, args...)...).Wait()
	}

	for _, c := range []struct{ purger, user string }{{"0s", "-20s"}, {"4m", "0s"}, {"0s", "-9m"}} {
		session := "s" + c.purger + c.user
		old := parse(t, skewed(c.user, "run", "--session", session, "--json", "touch old").WantStatus(0).Stdout)
		skewed(c.purger, "destroy", "--purge", session).WantStatus(0)
		// The second waits unclaimed, which is when its caller looks for a purge.
		skewed(c.user, "run", "--session", session, "--detach", "sleep 1; touch new").WantStatus(0)
		skewed(c.user, "run", "--session", session, "ls").Want(0, "new\n")
		skewed(c.user, "result", old.Task).WantStatus(125).WantInStderr("not_found", "purged")
	}
	skewed("-11m", "run", "true").WantStatus(125).WantInStderr("expired", "clock is 11m", "behind")
	skewed("-2m", "sessions").WantStatus(125).WantInStderr("expired", "clock is 2m", "behind")
	skewed("6m30s", "run", "true").WantStatus(125).WantInStderr("invalid_request", "is 6m", "ahead of the worker's clock")
}
