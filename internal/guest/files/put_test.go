package files

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestClearStaging_FinishesOnlyAPutThatHadBegunToMove(t *testing.T) {
	t.Parallel()
	const killed = `mkdir -p d e $S/1 $S/1.replaced $S/2
		echo new > d/a; echo old > $S/1.replaced/1; echo old > d/b; echo new > $S/1/b; ln -s d $S/1.target
		mkdir d/surplus; printf 'taken\0surplus' > $S/1.surplus; printf a > $S/2.surplus
		echo old > e/a; echo new > $S/2/a
		mkdir -p $O/d $O/$S-1/upload $O/$S-2/upload $O/kept; ln -s $O/$S-1 $S/3.outside; ln -s $O/$S-2 $S/4.outside; ln -s $O/kept $S/5.outside
		echo old > $O/d/a; echo new > $O/$S-1/upload/a; ln -s d $O/$S-1/upload.target; echo new > $O/$S-2/upload/b`
	dir := t.TempDir()
	outside, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	shell := func(script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "S="+StagingFolder, "O="+outside)
		printed, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
		return string(printed)
	}
	shell(killed)
	ClearStaging(dir, StagingFolder, func(_, _ uint32, do func()) { do() })
	if got, want := shell("ls -A; cat d/* e/*"), "d\ne\nnew\nnew\nold\n"; got != want {
		t.Errorf("the workspace holds %q, want %q", got, want)
	}
	if got, want := shell("cd $O; ls -A; cat d/*"), "d\nkept\nnew\n"; got != want {
		t.Errorf("the folder outside holds %q, want %q", got, want)
	}
}
