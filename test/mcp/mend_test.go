//go:build mcp

package mcp

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

// The bug is on line 8: an order of exactly 100 gets no discount.
const prices = `def shipping(amount):
    if amount > 100:
        return 0
    return 5


def discount(amount):
    if amount > 100:
        return amount // 10
    return 0
`

const check = `#!/usr/bin/python3 -B
from prices import discount, shipping

assert shipping(100) == 5, "shipping is free only above 100"
assert discount(100) == 10, "the discount begins at 100"
print("all pass")
`

const makeRepository = `git init -q && git config user.name agent && git config user.email agent@localhost &&
chmod +x check prices.py && git add . && git commit -qm 'Add prices'`

func TestOfficialClients_MendABug(t *testing.T) {
	t.Parallel()
	const key = "a-key-for-this-test-alone"
	fleet, keys := providertest.NewFleet(t, bin, "profiles: {default: {}}"), filepath.Join(t.TempDir(), "keys")
	testfleet.Check(t, os.WriteFile(keys, []byte(key), 0o600))
	submit, gateway := fleet.Command("submit"), rig.Gateway(t, fleet.Command("gateway", "--api-key-file", keys))

	for language, argv := range map[string][]string{
		"typescript": {"node", "node_modules/.driver/relay.mjs"},
		"python":     {rig.Notebook(t) + "/bin/python", "-I", "relay.py"},
	} {
		stdio, http := language+"-stdio", language+"-gateway"
		for session, server := range map[string]object{
			stdio: {"command": submit.Path, "args": []string{"mcp", "--session", stdio}},
			http:  {"url": gateway + "/mcp", "headers": object{"Authorization": "Bearer " + key, "Sandyard-Session": http}},
		} {
			t.Run(session, func(t *testing.T) {
				t.Parallel()
				client := exec.Command(argv[0], argv[1:]...)
				client.Env = submit.Env
				model := startRelay(t, client, server)
				setUp(model)
				mend(model)
				breakAndRestore(model)
				model.call("run_command", object{"command": "git commit -qam \"$SUBJECT\"", "cwd": "shop", "env": []string{"SUBJECT=Begin at 100"}}).want(0)

				// Seen from outside MCP, the commit changes one line and no mode, and nothing else is left.
				fleet.Submit(t, "run", "--session", session, "--", "cd shop && git log -1 --format=%s --numstat --summary && git status --short && ./check").
					Want(0, "Begin at 100\n\n1\t1\tprices.py\nall pass\n")
			})
		}
	}
}

func setUp(model *relay) {
	model.call("write_sandbox_file", object{"path": "shop/prices.py", "content": prices}).want(0)
	model.call("write_sandbox_file", object{"path": "shop/check", "content": check}).want(0)
	model.call("run_command", object{"command": makeRepository, "cwd": "shop"}).want(0)
}

func mend(model *relay) {
	model.call("read_sandbox_file", object{"path": "shop"}).want(0, "check", "prices.py")
	model.call("run_command", object{"command": "cd shop && test_all() { ./check; }", "context": "work"}).want(0)
	model.call("run_command", object{"command": "test_all", "context": "work"}).want(1, "the discount begins at 100")

	const faulty = "def discount(amount):\n    if amount > 100:\n"
	read := model.call("read_sandbox_file", object{"path": "shop/prices.py", "start_line": 7, "line_count": 2}).want(0, "def discount")
	if read.Structured.Content != faulty {
		model.t.Fatalf("lines 7 and 8 are %q, want %q", read.Structured.Content, faulty)
	}

	model.call("edit_sandbox_file", object{"path": "shop/prices.py", "old_text": "> 100", "new_text": ">= 100"}).wantError("2", "8")
	model.call("edit_sandbox_file", object{"path": "shop/prices.py", "old_text": faulty, "new_text": strings.Replace(faulty, ">", ">=", 1)}).want(0)
	model.call("run_command", object{"command": "test_all", "context": "work"}).want(0, "all pass")
}

// The mend is not committed yet and .git is removed, so only the snapshot can bring them back.
func breakAndRestore(model *relay) {
	snapshot := model.call("snapshot_sandbox", object{}).want(0).Structured.Snapshot
	model.call("edit_sandbox_file", object{"path": "shop/prices.py", "old_text": "100", "new_text": "50", "replace_all": true}).want(0)
	model.call("run_command", object{"command": "rm -rf .git; touch litter; test_all", "context": "work"}).want(1, "shipping is free only above 100")

	model.call("restore_sandbox", object{"snapshot_id": snapshot}).want(0)
	model.call("run_command", object{"command": "cd /workspace/shop && ./check", "context": "work"}).want(0, "all pass")
}
