package providertest

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	diskPolicy = "policy: {disk_mb: 64}"
	// overflow prints more than diskPolicy permits, and nothing that a file system could compress.
	// It makes few system calls, since under gVisor each can take a millisecond.
	overflow = `python3 -c 'import os, sys; sys.stdout.buffer.writelines(os.urandom(1000000) for _ in range(96))'`
)

// overfill runs a command that goes over the limit, and then waits for the poll to find that out.
func (s *Session) overfill(command string) {
	s.t.Helper()
	r := s.Do(client.Command(command+"; sleep 80"), client.Options{})
	if r.Status != wire.StatusFailed || wire.CodeOf(r.Err()) != wire.CodeQuotaExceeded || !strings.Contains(r.Error.Message, "64") {
		s.t.Fatalf("got %s\nwant failed with %s, and the limit named", describe(r), wire.CodeQuotaExceeded)
	}
}

func (s *suite) disk(t *testing.T, _ *Session) {
	fleet := s.newFleet(t, map[string]string{"default": diskPolicy})
	box := fleet.Session(t, "default")
	box.Want("echo a > f; echo >> ticks; while sleep 0.1; do echo >> ticks; done &", "")
	box.overfill(overflow + " > big")

	wantOnlyFreeing := func() {
		t.Helper()
		for _, action := range []client.Action{client.Command("touch new"), client.WriteFile("new", nil, 0o644), client.Mkdir("new")} {
			wantRefusal(t, box.Do(action, client.Options{}), wire.CodeQuotaExceeded)
		}
		if r := box.Do(client.List("."), client.Options{}); len(r.Entries) != 3 {
			t.Errorf("ls gave %s, and %v\nwant big, f and ticks", describe(r), r.Entries)
		}
		if got := box.OK(client.ReadFile("f")); got != "a\n" {
			t.Errorf("f holds %q, want a", got)
		}
	}
	wantOnlyFreeing()
	ticks := box.OK(client.ReadFile("ticks"))

	fleet.KillWorker(t)
	wantOnlyFreeing()

	box.OK(client.Remove("f"))
	wantRefusal(t, box.Do(client.Command("true"), client.Options{}), wire.CodeQuotaExceeded)
	box.OK(client.Remove("big"))
	box.Want("ls", "ticks\n")
	if running := box.leftBehind(); running != "" || box.OK(client.ReadFile("ticks")) != ticks {
		t.Errorf("a background process wrote on after the stop, or is still running: %q", running)
	}
}

// closedFolder matters for a worker without root, whom the folder's mode keeps out too.
func (*suite) closedFolder(t *testing.T, box *Session) {
	box.overfill("mkdir ~/closed; exec 3> ~/closed/big; chmod 000 ~/closed; " + overflow + " >&3")
	wantRefusal(t, box.Do(client.Command("true"), client.Options{}), wire.CodeQuotaExceeded)
}

// fullTemp matters because an older agent's rm does not reach /tmp.
func (s *suite) fullTemp(t *testing.T, box *Session) {
	if !s.KeepsTemp {
		t.Skip("temporary files are not on the volume")
	}
	box.Want("echo a > f", "")
	box.overfill(`mkdir "$TMPDIR/d"; ` + overflow + ` > "$TMPDIR/d/big"`)
	Eventually(t, "jobs to run again", func() bool { return box.Do(client.Command("true"), client.Options{}).Error == nil })
	box.Want(`cat f; test ! -e "$TMPDIR/d" && touch "$TMPDIR/new"`, "a\n")
}
