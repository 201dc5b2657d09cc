package subprocess_test

import (
	"os"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/providers/subprocess"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

func TestNew_ClaimsNothingAndPassesOnNoVariable(t *testing.T) {
	t.Setenv("WORKER_ONLY", "x")
	p := hosttest.Provider(t, subprocess.New, hosttest.Settings(t))
	if c := p.Capabilities(); c.Isolation != wire.IsolationNone || len(c.Enforces) > 0 {
		t.Errorf("Capabilities = %+v, want no isolation and no limits", c)
	}
	hosttest.Open(t, p, providers.Ref{}).Want(`echo "[$WORKER_ONLY]"`, "[]\n")
}

func TestNew_SaysThatTheGuestIsMissing(t *testing.T) {
	t.Parallel()
	settings := hosttest.Settings(t)
	settings.Guest += "-missing"
	if _, err := subprocess.New(t.Context(), settings); err == nil || !strings.Contains(err.Error(), settings.Guest) {
		t.Errorf("error = %v, want one that names %s", err, settings.Guest)
	}
}
