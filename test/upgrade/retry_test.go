//go:build upgrade

package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestRetry_RunsNothingTwiceAcrossAnUpgradeAndBack(t *testing.T) {
	t.Parallel()
	f := providertest.NewFleet(t, binDir, "")
	released := func(program string, args ...string) providertest.Outcome {
		return providertest.Start(t, releasedCommand(f, program, args...)).Wait()
	}
	const pay = "echo paid >> ledger; wc -l < ledger"
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte("content"), 0o644); err != nil {
		t.Fatal(err)
	}
	released("submit", "run", "--id", "plain", pay).Want(0, "1\n")
	released("submit", "run", "--id", "timed", "--timeout", "30s", pay).Want(0, "2\n")
	released("submit", "put", "--id", "put", file, "file").WantStatus(0)
	released("worker", "stop").WantStatus(0)

	f.Submit(t, "run", "--id", "plain", "--timeout", "29s", pay).Want(0, "1\n").WantInStderr("repeated")
	f.Submit(t, "run", "--id", "timed", "--timeout", "30s", pay).Want(0, "2\n")
	f.Submit(t, "put", "--id", "put", file, "file").WantStatus(0)
	// The released worker stored only the first request's hash, which its timeout is part of.
	conflict := f.Submit(t, "run", "--id", "timed", "--timeout", "29s", pay).Want(125, "").WantInStderr("id_conflict", "may have run")
	_, first, _ := strings.Cut(conflict.Stderr, "its task is ")
	f.Submit(t, "result", first).Want(0, "2\n")

	released("submit", "run", "--id", "mixed", "--timeout", "30s", pay).Want(0, "3\n")
	f.Submit(t, "run", "--id", "mixed", "--timeout", "29s", pay).Want(0, "3\n").WantInStderr("repeated")
	task := f.Submit(t, "run", "--detach", "--timeout", "30s", pay).WantStatus(0).Stdout
	f.Submit(t, "result", "--wait", task).Want(0, "4\n")
	f.Worker(t, "stop").WantStatus(0)

	released("submit", "result", task).Want(0, "4\n")
	released("submit", "run", "--id", "mixed", "--timeout", "30s", pay).Want(0, "3\n")
	released("submit", "run", "wc -l < ledger").Want(0, "4\n")
}
