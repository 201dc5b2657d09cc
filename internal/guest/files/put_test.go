package files

import (
	"os"
	"os/exec"
	"testing"
)

func TestClearStaging_FinishesOnlyAPutThatHadBegunToMove(t *testing.T) {
	t.Parallel()
	const killed = `mkdir -p d e $S/1 $S/1.replaced $S/2
		echo new > d/a; echo old > $S/1.replaced/1; echo old > d/b; echo new > $S/1/b; ln -s d $S/1.target
		echo old > e/a; echo new > $S/2/a`
	dir := t.TempDir()
	shell := func(script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "S="+StagingFolder)
		printed, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
		return string(printed)
	}
	shell(killed)
	ClearStaging(dir, StagingFolder)
	if got, want := shell("ls -A; cat d/* e/*"), "d\ne\nnew\nnew\nold\n"; got != want {
		t.Errorf("the workspace holds %q, want %q", got, want)
	}
}
