package docs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// A desk is where one page's examples run, in order: a folder that looks like
// a built checkout, and a local fleet whose sandboxes have no network.
type desk struct {
	t     *testing.T
	dir   string
	fleet *providertest.Fleet
}

func newFleet(t *testing.T, config string) *providertest.Fleet {
	bin, err := programs()
	must(t, err)
	return providertest.NewFleet(t, bin, config)
}

func (d *desk) shell(script string) providertest.Outcome {
	bin, err := programs()
	must(d.t, err)
	if d.fleet == nil {
		d.dir, d.fleet = d.t.TempDir(), newFleet(d.t, "profiles: {default: {}}")
		must(d.t, os.Symlink(bin, filepath.Join(d.dir, "bin")))
		must(d.t, os.WriteFile(filepath.Join(d.dir, "README.md"), []byte(read(d.t, "README.md")), 0o644))
		for _, folder := range []string{"examples", "deploy"} {
			must(d.t, os.CopyFS(filepath.Join(d.dir, folder), os.DirFS(filepath.Join(root, folder))))
		}
		must(d.t, os.RemoveAll(filepath.Join(d.dir, "deploy/kubernetes/fleet"))) // whoever followed the manual has one
	}
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir = d.dir
	cmd.Env = slices.Concat(d.fleet.Command("submit").Env, []string{"HOME=" + d.dir, "PATH=" + bin + ":" + os.Getenv("PATH")})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell, ended := providertest.Start(d.t, cmd), false
	defer func() {
		if !ended { // Wait has given up on one of its commands
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		}
	}()
	outcome := shell.Wait()
	ended = true
	return outcome
}

var (
	// harmless programs neither reach a host nor, with relative paths, leave the desk.
	harmless = []string{"cat", "cd", "echo", "export", "grep", "head", "ls", "mkdir", "printf", "test", "wc"}
	// unattended commands would wait for a person, reach a registry, or open the sandboxes' network.
	unattended = []string{"gateway", "submit forward", "submit install", "submit mcp", "submit shell", "worker dev", "worker init", "worker run"}
	// leavesDesk matches a word that leads to other files, another fleet or another configuration.
	leavesDesk = regexp.MustCompile(`^(/|--creds|--config|(SANDYARD_\w+|HOME|PATH)=)|=/|(^|[/=])\.\.(/|$)`)
)

// canRun reports whether a line ends by itself and touches only the desk.
func canRun(t *testing.T, l line) bool {
	for _, c := range l.commands {
		words := c.words
		if len(words) > 0 && isProduct(words[0]) {
			if name, _ := commandOf(t, words); slices.Contains(unattended, name) {
				return false
			}
		} else if len(words) > 0 && !slices.Contains(harmless, words[0]) {
			return false
		}
		if i := slices.Index(words, "--"); i > 0 && filepath.Base(words[0]) == "submit" {
			words = words[:i] // the rest is for the sandbox
		}
		if slices.ContainsFunc(slices.Concat(c.assignments, words), leavesDesk.MatchString) {
			return false
		}
	}
	return !l.detached && !l.redirected
}

// runnable returns the lines before the first that cannot run. It passes over make, whose work is done.
func runnable(t *testing.T, lines []line) (run []line) {
	for _, l := range lines {
		if !slices.ContainsFunc(l.commands, func(c command) bool { return len(c.words) == 0 || c.words[0] != "make" }) {
			continue
		}
		if !canRun(t, l) {
			break
		}
		run = append(run, l)
	}
	return run
}

var (
	prints = regexp.MustCompile(`^prints (.+)`)
	exits  = regexp.MustCompile(`^exits (\d+)`)
)

func (d *desk) run(b block, all []line) error {
	var lines []line
	if !b.notRun {
		lines = runnable(d.t, all)
	}
	d.t.Logf("line %d: running %d of %d lines", b.line, len(lines), len(all))
	if len(lines) == 0 {
		return nil
	}
	script := ""
	for _, l := range lines {
		script += l.text + "\nprintf '\\036%s\\036' $?\n"
	}
	outcome := d.shell(script)
	said := strings.Split(outcome.Stdout, "\036") // each line's output, then its status
	if len(said) != 2*len(lines)+1 {
		return fmt.Errorf("the shell ended early: %v", outcome)
	}
	for i, l := range lines {
		stdout, status := said[2*i], said[2*i+1]
		if want := cmp.Or(submatch(exits, l.comment), "0"); status != want {
			return fmt.Errorf("%s\nexits with %s, want %s; the block's stderr: %s", l.text, status, want, outcome.Stderr)
		}
		if want := submatch(prints, l.comment); want != "" && strings.TrimSpace(stdout) != want {
			return fmt.Errorf("%s\nprints %q, want %q", l.text, stdout, want)
		}
	}
	return nil
}

func submatch(re *regexp.Regexp, text string) string {
	if match := re.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

func TestQuickStart_IsRunWhole(t *testing.T) {
	t.Parallel()
	for _, b := range parsePage("README.md", read(t, "README.md")).blocks {
		if b.kind != "sh" || !strings.Contains(b.text, "submit run") {
			continue
		}
		lines, err := splitShell(b.text)
		must(t, err)
		if run := runnable(t, lines); b.notRun || len(run) == 0 || run[len(run)-1].text != lines[len(lines)-1].text {
			t.Errorf("README.md:%d: the quick start is not run to its end; canRun says what stops it", b.line)
		}
		return
	}
	t.Error("README.md has no sh block with submit run")
}

func TestRunnable_StopsAtWhatWouldLeaveTheDesk(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"submit install -- requests", "worker init", "worker dev", "submit run -- true &", "git clone x", "x=$(curl x)", "echo x > y",
		"yardctl init /srv/fleet --url x", "cd ..", "export SANDYARD_CREDS=x", "SANDYARD_CONFIG=x submit run -- true",
		"yardctl --creds=x status", "make && go build", "sudo worker stop",
	} {
		lines, err := splitShell("make build\nsubmit run -- /bin/true\n" + text + "\nworker stop\n")
		must(t, err)
		if run := runnable(t, lines); len(run) != 1 {
			t.Errorf("with %q, %d lines would run, want only the one before it", text, len(run))
		}
	}
}
