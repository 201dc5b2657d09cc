package e2e

import (
	_ "embed"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var snapshotCases = flag.Int("snapshot-cases", 1, "how many random histories the property test of snapshots tries")

//go:embed testdata/tree.py
var treeScript string

// A version is a session or a snapshot, with the seeds of the edits that its files have had.
type version struct {
	name  string
	seeds []string
}

// A history takes sessions through random steps. It holds each to a plain folder that has had the same edits, and no snapshot.
type history struct {
	*rawAgent
	fleet               *testfleet.Fleet
	prefix              string
	sessions, snapshots []*version
	// plain has what the plain folder holds after some seeds.
	plain map[string]string
}

// A historyStep picks its session and its snapshot by the remainders of two numbers, and then edits the session that it leaves.
type historyStep struct {
	kind                    string
	session, snapshot, seed int
}

func drawSteps(t *rapid.T) (steps []historyStep) {
	kinds := rapid.Permutation(strings.Fields("snapshot fork fork from restore restore carry move move")).Draw(t, "kinds")
	for _, kind := range append([]string{"snapshot"}, kinds...) {
		number := rapid.IntRange(0, 1<<30)
		steps = append(steps, historyStep{kind, number.Draw(t, "session"), number.Draw(t, "snapshot"), number.Draw(t, "seed")})
	}
	return steps
}

func TestSnapshot_AnyHistoryEqualsAPlainCopy(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, "")
	fleetStartNode(t, fleet, "")
	for i, steps := range testproperty.Cases(t, *snapshotCases, drawSteps) {
		name := fmt.Sprint("case", i)
		h := &history{rawAgent: rawConnect(t, fleet, fleet.Agent(name)), fleet: fleet, prefix: name, plain: map[string]string{}}
		first := h.newSession(nil)
		h.edit(first, i)
		for n, s := range steps {
			t.Logf("%s: %+v", name, s)
			changed := h.take(s)
			h.verify(changed, h.describe(changed.name, "-"))
			h.edit(changed, s.seed*100+n)
		}
		for _, session := range h.sessions { // none has seen another's edits
			h.verify(session, h.describe(session.name, "-"))
			h.do(client.Destroy(client.DestroyOptions{}), session.name)
		}
		h.do(client.Destroy(client.DestroyOptions{}), "plain")
	}
}

// take returns the session that the step has made or acted on.
func (h *history) take(s historyStep) *version {
	session := h.sessions[s.session%len(h.sessions)]
	if s.kind == "snapshot" {
		h.keep(h.do(client.CreateSnapshot(wire.SnapshotOptions{}), session.name), session)
		return session
	}
	snapshot := h.snapshots[s.snapshot%len(h.snapshots)]
	switch s.kind {
	case "fork":
		one, other := h.newSession(session.seeds), h.newSession(session.seeds)
		result, err := h.client.Snapshots(client.Options{Session: session.name}).Fork(testfleet.Context(h.t), wire.SnapshotOptions{}, one.name, other.name)
		check(h.t, err)
		h.keep(result, session)
		return one
	case "restore":
		h.keep(h.do(client.Restore(snapshot.name), session.name), session)
		session.seeds = snapshot.seeds
		return session
	case "move":
		h.move(session.name)
		return session
	case "carry":
		tar := filepath.Join(h.t.TempDir(), "snapshot.tar")
		h.do(client.Export(snapshot.name, tar), "")
		snapshot = h.keep(h.do(client.Import(tar, wire.SnapshotOptions{}), ""), snapshot)
	}
	made := h.newSession(snapshot.seeds)
	_, err := h.client.Do(testfleet.Context(h.t), client.Command("true"), client.Options{Session: made.name, From: snapshot.name})
	check(h.t, err)
	return made
}

func (h *history) move(session string) {
	h.t.Helper()
	node := h.run(session, "true").Worker
	runAs(h.t, h.fleet.Operator.Path, "yardctl", "drain", node).WantStatus(0)
	testfleet.Await(h.t, "the move", func() bool { return h.run(session, "true").Worker != node })
	runAs(h.t, h.fleet.Operator.Path, "yardctl", "undrain", node).WantStatus(0)
}

func (h *history) newSession(seeds []string) *version {
	h.sessions = append(h.sessions, &version{fmt.Sprint(h.prefix, "-", len(h.sessions)), seeds})
	return h.sessions[len(h.sessions)-1]
}

func (h *history) keep(result *client.Result, of *version) *version {
	h.snapshots = append(h.snapshots, &version{result.Snapshot.ID, of.seeds})
	return h.snapshots[len(h.snapshots)-1]
}

func (h *history) do(action client.Action, session string) *client.Result {
	h.t.Helper()
	result, _ := h.client.Do(testfleet.Context(h.t), action, client.Options{Session: session})
	if result.ExitCode != 0 {
		h.t.Fatalf("in the session %q: %s", session, rawJSON(result))
	}
	return result
}

// describe makes edits first, if there are seeds. Only a root worker's forks can rename a folder that they inherit.
func (h *history) describe(session, place string, seeds ...string) string {
	h.t.Helper()
	argv := append([]string{"python3", "-S", "-c", treeScript, place, fmt.Sprint(os.Geteuid() == 0)}, seeds...)
	return string(h.do(client.Argv(argv...), session).Stdout)
}

func (h *history) edit(session *version, seed int) {
	h.t.Helper()
	session.seeds = append(slices.Clone(session.seeds), fmt.Sprint(seed))
	h.verify(session, h.describe(session.name, "-", fmt.Sprint(seed)))
}

func (h *history) verify(session *version, got string) {
	h.t.Helper()
	key := strings.Join(session.seeds, "-")
	if h.plain[key] == "" {
		h.plain[key] = h.describe("plain", fmt.Sprint("/tmp/", len(h.plain)), session.seeds...)
	}
	if want := h.plain[key]; got != want {
		h.t.Fatalf("after the edits %s, only %s has:\n%s\nand only the plain copy has:\n%s", key, session.name, linesNotIn(got, want), linesNotIn(want, got))
	}
}

func linesNotIn(text, other string) string {
	others := slices.Collect(strings.Lines(other))
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return slices.Contains(others, line) }), "")
}
