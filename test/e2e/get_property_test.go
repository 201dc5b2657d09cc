package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
)

// drawTree returns a script that makes a tree at one time. There are few names, so that two trees meet often.
func drawTree(t *rapid.T, side string, seconds int) string {
	name := rapid.SampledFrom([]string{"a", "b", "c", "a/a", "a/b", "b/c", "c/secret"})
	target := rapid.SampledFrom([]string{"a", "b", "c/secret", ".", "..", "../b", "a/..", "../outside", "../../outside", "../outside/secret", "/tmp"})
	var script string
	for range rapid.IntRange(1, 3).Draw(t, "entries") {
		n := name.Draw(t, "name")
		step := rapid.SampledFrom([]string{
			"echo same > " + n, "echo " + side + " > " + n, "echo " + side + " > " + n + "; chmod 600 " + n,
			"mkdir " + n, "ln -s " + target.Draw(t, "target") + " " + n,
		}).Draw(t, "step")
		script += fmt.Sprintf(`if [ ! -L %[1]s -a ! -f %[1]s -a ! -L %[2]s -a ! -e %[2]s ]; then mkdir -p %[1]s; %[3]s; touch -h -d @%[4]d %[2]s; fi; `,
			filepath.Dir(n), n, step, seconds)
	}
	return script
}

// A leaf is a file or a symlink.
type leaf struct {
	content string
	mode    fs.FileMode
	seconds int64
}

func leavesOf(t *testing.T, dir string) map[string]leaf {
	leaves := map[string]leaf{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		content, err := os.Readlink(path)
		if err != nil {
			content = readFile(t, path)
		}
		leaves[strings.TrimPrefix(path, dir+"/")] = leaf{content, info.Mode(), info.ModTime().Unix()}
		return nil
	}))
	return leaves
}

func TestHost_AGetLosesNoLocalChangeAndWritesNothingOutside(t *testing.T) {
	t.Parallel()
	const older, sandboxes, newer = 1_600_000_000, 1_600_000_100, 1_600_000_200
	sh := newShell(t, startedFleet(t, ""))
	type trees struct{ local, remote string }
	var arrived, refused int
	for i, c := range testproperty.Cases(t, 60, func(t *rapid.T) trees {
		return trees{drawTree(t, "changed", newer) + drawTree(t, "old", older), drawTree(t, "theirs", sandboxes)}
	}) {
		dir, err := filepath.EvalSymlinks(t.TempDir())
		check(t, err)
		writeFile(t, dir, "outside/secret", "secret")
		check(t, exec.Command("sh", "-ec", `mkdir "$0"; cd "$0"; `+c.local, dir+"/tree").Run())
		sh.run(fmt.Sprintf("set -e; mkdir %[1]d; cd %[1]d; echo new > new; %s", i, c.remote)).WantStatus(0)

		before := leavesOf(t, dir)
		got := sh.submit("get", fmt.Sprint(i), dir+"/tree")
		after := leavesOf(t, dir)
		fail := func(format string, args ...any) {
			t.Helper()
			t.Errorf("%s\nlocal: %s\nremote: %s\n%v", fmt.Sprintf(format, args...), c.local, c.remote, got)
		}
		if got.Status != 0 {
			if refused++; !maps.Equal(before, after) {
				fail("a get that failed changed %v to %v", before, after)
			}
			continue
		}
		if arrived++; after["tree/new"].content != "new\n" {
			fail("the new file did not arrive")
		}
		for name, was := range before {
			if (was.seconds == newer || !strings.HasPrefix(name, "tree/")) && after[name] != was {
				fail("%s was %v, and is %v", name, was, after[name])
			}
		}
		for name, is := range after {
			was, existed := before[name]
			end, err := filepath.EvalSymlinks(filepath.Join(dir, name))
			switch {
			case is == was:
			case !strings.HasPrefix(name, "tree/"):
				fail("%s was written outside", name)
			case err == nil && !strings.HasPrefix(end+"/", dir+"/tree/"):
				fail("%s leads to %s", name, end)
			case existed && was.mode.IsRegular() && is.mode.IsRegular() && is.mode&^was.mode != 0:
				fail("the mode of %s went from %v to %v", name, was.mode, is.mode)
			}
		}
	}
	if arrived == 0 || refused == 0 {
		t.Errorf("%d gets arrived and %d were refused, want some of each", arrived, refused)
	}
}
