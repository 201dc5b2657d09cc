package local

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

func TestRootless(t *testing.T) {
	t.Parallel()
	hosttest.Rootless(t, "_")
}

var must = hosttest.Must

func open(t testing.TB, settings providers.Settings) hosttest.Box {
	t.Helper()
	return hosttest.Open(t, hosttest.Provider(t, New, settings), providers.Ref{})
}

func python(code string) providers.Job {
	return hosttest.Job(wire.ExecutionRequest{Op: wire.OpCode, Language: "python", Code: code})
}

func limited(t testing.TB) providers.Settings {
	settings := hosttest.Settings(t)
	settings.Limits = providers.Limits{MemoryMB: 128, CPU: 0.5, Pids: 40}
	return settings
}

func BenchmarkTrue(b *testing.B) {
	settings := hosttest.Settings(b)
	settings.Limits = providers.Limits{MemoryMB: 1024, CPU: 2, Pids: 512}
	run := wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"true"}}
	b.Run("bare", func(b *testing.B) {
		for b.Loop() {
			must(b, (&exec.Cmd{Path: "/bin/true", Env: []string{}}).Run())
		}
	})
	for name, request := range map[string]wire.ExecutionRequest{
		"argv": run, "shell": {Op: wire.OpRun, Command: "true"}, "stat": {Op: wire.OpStat, Path: "."},
	} {
		b.Run(name, func(b *testing.B) {
			box := open(b, settings)
			for b.Loop() {
				box.OK(hosttest.Job(request))
			}
		})
	}
	b.Run("cold", func(b *testing.B) {
		p := hosttest.Provider(b, New, settings)
		for b.Loop() {
			box := hosttest.Open(b, p, providers.Ref{})
			box.OK(hosttest.Job(run))
			b.StopTimer()
			must(b, p.Destroy(b.Context(), box.Info().Handle))
			b.StartTimer()
		}
	})
	b.Run("factory", func(b *testing.B) {
		for b.Loop() {
			_, err := New(b.Context(), settings)
			must(b, err)
		}
	})
}
