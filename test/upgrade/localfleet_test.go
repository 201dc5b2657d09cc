//go:build upgrade

package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestLocalFleet_StaysWithTheFileThatItLastServed(t *testing.T) {
	t.Parallel()
	f := providertest.NewFleet(t, binDir, "profiles: {default: {env: {MARK: own}}}")
	other := filepath.Join(t.TempDir(), "other.yaml")
	if err := os.WriteFile(other, []byte("profiles: {default: {env: {MARK: other}}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	underOther := func(cmd *exec.Cmd) providertest.Outcome {
		cmd.Env = append(cmd.Env, "SANDYARD_CONFIG="+other)
		return providertest.Start(t, cmd).Wait()
	}
	const look = "echo $MARK; ls"
	providertest.Start(t, releasedCommand(f, "submit", "run", "touch kept")).Wait().WantStatus(0)

	// The released fleet is still running.
	underOther(f.Command("submit", "run", look)).Want(0, "other\n")
	f.Submit(t, "run", look).Want(0, "own\nkept\n")

	// A released program cannot turn the new fleet to its own file.
	f.Worker(t, "stop").WantStatus(0)
	f.Submit(t, "run", look).Want(0, "own\nkept\n")
	underOther(releasedCommand(f, "submit", "run", look)).Want(125, "").WantInStderr("it belongs to " + f.Config)

	f.Worker(t, "stop").WantStatus(0)
	providertest.Start(t, releasedCommand(f, "submit", "run", look)).Wait().Want(0, "own\nkept\n")
}
