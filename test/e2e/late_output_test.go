package e2e

import (
	"io"
	"testing"
	"time"
)

func TestOutputOfChildrenThatOutliveTheJob(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "ComesEachTime", func(_ *testing.T, sh shell) {
		for range 10 {
			sh.run("exec > >(tee log); echo hi").Want(0, "hi\n")
		}
	})
	subtest(t, f, "ComesFromCodeAndCells", func(_ *testing.T, sh shell) {
		const code = "import os\n_ = os.system('echo hi | (sleep 0.1; cat) &')"
		sh.submit("code", code).Want(0, "hi\n")
		for range 2 {
			sh.submit("code", "--context", "c", code).Want(0, "hi\n")
		}
		sh.submit("code", "-l", "bash", "exec 2> >(sleep 0.1; tee log >&2); echo hi >&2").WantStatus(0).WantInStderr("hi\n")
	})
	subtest(t, f, "ComesFromAFilterThatTakesItsTime", func(_ *testing.T, sh shell) {
		sh.run("exec > >(sleep 1.5; cat); echo hi").Want(0, "hi\n")
		sh.run(`exec > >(python3 -c 'import sys, time
text, began = sys.stdin.read(), time.time()
while time.time() < began + 1.5: pass
print(text, end="")' | cat); echo hi`).Want(0, "hi\n")
	})
	subtest(t, f, "ComesFromAFilterThatPausesOnceItHasReadAll", func(_ *testing.T, sh shell) {
		sh.run("exec > >(while read -r line; do sleep 1; echo $line; done); seq 2").Want(0, "1\n2\n")
		sh.run("exec > >(cat; sleep 300; echo end); echo hi").Want(0, "hi\n").WantInStderr("output_cut: ")
	})
	subtest(t, f, "ComesFromAFilterThatWorksUntilTheJobsTimeout", func(_ *testing.T, sh shell) {
		sh.run("exec > >(while read -r line; do sleep 0.2; echo $line; done); seq 35").Want(0, counted(35))
		sh.with("--timeout", "1s").run("exec > >(while sleep 0.2; do echo on; done); true").WantInStderr("output_cut: ")
	})
	subtest(t, f, "WaitsForASlowReader", func(t *testing.T, sh shell) {
		p, stdout, _ := startPiped(sh, "exec > >(tac | tac); seq 1000000")
		time.Sleep(2 * time.Second)
		got, err := io.ReadAll(stdout)
		check(t, err)
		wantEqual(t, "stderr", p.Wait().WantStatus(0).Stderr, "")
		wantEqual(t, "stdout is whole", string(got) == counted(1000000), true)
	})
	subtest(t, f, "IsNotAwaitedForEver", func(t *testing.T, sh shell) {
		wantEqual(t, "stderr", sh.run("sleep 300 & echo up").Want(0, "up\n").Stderr, "")
		wantEqual(t, "stderr", sh.run("echo | { read -r _; sleep 300; } & echo up").Want(0, "up\n").Stderr, "")
		wantEqual(t, "stderr", sh.run("(true | sleep 300) & echo up").Want(0, "up\n").Stderr, "")
		sh.run("yes & exit 3").WantStatus(3).WantInStderr("output_cut: ")
		sh.run("exec > >(sleep 300; cat); echo hi").Want(0, "").WantInStderr("output_cut: ")
	})
}
