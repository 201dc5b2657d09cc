package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// unruly means something to a terminal, a subject, a shell, a log and a metric's label.
const unruly = "unruly\x1b[2J\u009b2J\u202e\x7f\r\n{\"event\":\"forged\"} .*.> '$(touch ran)' %s"

func wantOnlyText(t *testing.T, where, text string) {
	t.Helper()
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) || strings.Contains(text, "\n{\"event\":\"forged") {
		t.Errorf("%s has more than text: %q", where, text)
	}
}

func TestAnAgentsTextStaysText(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	node := c.NewWorker().Start("{worker: {listen: '127.0.0.1:0'}, audit: {record: command}, extensions: {enabled: true}, profiles: {default: {policy: {languages: [python]}}}}")
	key := filepath.Join(t.TempDir(), "key")
	c.Yardctl("keys", "add", "--tenant", "default", "--agent", "desk", "--act-for-users", "--out", key).WantStatus(0)
	traffic, err := c.NATS().SubscribeSync("sy.>")
	check(t, err)

	// submit acts for an unruly user, and returns its stdout.
	submit := func(status int, subcommand string, args ...string) string {
		t.Helper()
		o := runAs(t, key, "submit", append([]string{subcommand, "--user", unruly, "--group", unruly}, args...)...).WantStatus(status)
		wantOnlyText(t, "the output of "+subcommand, o.Stdout+o.Stderr)
		return o.Stdout
	}
	inSession := func(status int, subcommand string, args ...string) string {
		t.Helper()
		return submit(status, subcommand, append([]string{"--session", unruly}, args...)...)
	}

	// It arrives whole, and no shell acts on it.
	inSession(0, "mkdir", unruly)
	r := parse[printedResult](t, inSession(0, "run", "--json", "--id", unruly, "--cwd", unruly, "--env", unruly+"="+unruly, "--", "printenv", unruly))
	wantEqual(t, "the id, session and variable", []string{r.ID, r.Session, r.Stdout}, []string{unruly, unruly, unruly + "\n"})
	inSession(0, "run", "--background", "--", "sh", "-c", "sleep 300", unruly)
	inSession(0, "code", "--context", unruly, "pass")
	wantEqual(t, "what a shell made", inSession(0, "run", "find . -name ran"), "")

	// Tables, JSON and errors show it, escaped.
	for _, format := range []string{"--json=false", "--json"} {
		wantContains(t, inSession(0, "ls", format), "unruly")
		wantContains(t, inSession(0, "jobs", format), "unruly")
		wantContains(t, submit(0, "sessions", format), "unruly")
		for _, refused := range [][]string{
			{"run", "--cwd", "no" + unruly, "true"},
			{"run", "--profile", unruly, "true"},
			{"run", "--" + unruly},
			{"code", "-l", unruly, "pass"},
			{"install", unruly},
			{"stat", "no" + unruly},
			{"put", unruly, "f"},
			{"invoke", unruly},
			{"promote", unruly, "--name", "a"},
		} {
			inSession(125, refused[0], append([]string{format}, refused[1:]...)...)
		}
		for _, command := range [][]string{{"sessions", "list", format}, {"audit", format}} {
			testfleet.Await(t, "yardctl to show it", func() bool { return strings.Contains(c.Yardctl(command...).Stdout, "unruly") })
			wantOnlyText(t, "the output of yardctl "+command[0], c.Yardctl(command...).WantStatus(0).Stdout)
		}
	}

	// A folder comes down under its own names, even one that is not UTF-8.
	down := t.TempDir()
	inSession(0, "run", `mkdir "$(printf '\377')"; ln -s /absent "$(printf '\377')/out"`)
	wantEqual(t, "the notice", parse[printedResult](t, inSession(0, "get", "--json", ".", down)).Notices[0].Code, wire.NoticeCode("symlinks_skipped"))
	_, err = os.Stat(filepath.Join(down, unruly))
	check(t, err)

	// The log is only lines of ours, and metrics and subjects have none of it.
	wantOnlyText(t, "the log", node.Log())
	wantEqual(t, "the forged records", node.Count("forged"), 0)
	_, metrics := httpGet(t, node.URL()+"/metrics")
	wantContains(t, metrics, "sandyard_requests_total")
	wantEqual(t, "whether a metric has it", strings.Contains(metrics, "unruly"), false)
	subjects := subjectsSoFar(t, traffic)
	wantContains(t, subjects, "sy.req.default.desk.", "sy.state.default.desk.")
	if strings.Contains(subjects, "unruly") || !regexp.MustCompile(`^[\w.\n-]+$`).MatchString(subjects) {
		t.Errorf("the subjects are %q, want only our own tokens", subjects)
	}
}

func subjectsSoFar(t *testing.T, s *nats.Subscription) string {
	t.Helper()
	count, _, err := s.Pending()
	check(t, err)
	var subjects strings.Builder
	for range count {
		m, err := s.NextMsg(testfleet.Timeout)
		check(t, err)
		subjects.WriteString(m.Subject + "\n")
	}
	return subjects.String()
}
