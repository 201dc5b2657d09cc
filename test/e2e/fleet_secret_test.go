package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestWorkersSecret_IsReplacedAfterARevocationWhileSessionsGoOn(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	origin := serveKeyReversed(t, ca)
	config := fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    tenants: ["*"]
    policy:
      network_egress: allowlist
      network_allow: [%[2]q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{name: api, host: %[2]q, header: X-Key, from: session}]
`, ca.File(), origin.Host)
	fleet := testfleet.Start(t)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	addWorker := func(name string) (path string, file *creds.Credentials) {
		t.Helper()
		path = filepath.Join(t.TempDir(), "worker.creds")
		asOperator(t, fleet, "workers", "add", name, "--root-secret", fleet.RootSecret, "--out", path).WantStatus(0)
		file, err := creds.Load(path, wire.RoleWorker)
		check(t, err)
		return path, file
	}
	do := func(session, context string, action client.Action) string {
		t.Helper()
		result := ada.wantResult(ada.start(action, client.Options{Session: session, Context: context}), wire.StatusCompleted, "")
		if result.ExitCode != 0 {
			t.Fatalf("the job failed: %s", result.Stderr)
		}
		return string(result.Stdout)
	}
	// wantSealedFor sets a credential, and requires the keys of exactly these files' newest secrets.
	wantSealedFor := func(session string, files ...*creds.Credentials) {
		t.Helper()
		do(session, "", client.SetCredential("api", "token-of-the-session-"+session, 0))
		record, err := fleet.Dial(fleet.Operator).Catalog().Read(testfleet.Context(t), queue.Place{Tenant: ada.Record.Tenant, Agent: "ada", Scope: ada.scope(session)})
		check(t, err)
		got := record.Credential("api").Value.Keys
		for _, file := range files {
			key := wire.DeriveOpeningKey(file.Secrets()[file.Record.SecretGeneration]).Public()
			if len(got) != len(files) || !slices.ContainsFunc(got, func(w wire.WrappedKey) bool { return w.For == key }) {
				t.Errorf("%s is sealed for %d keys, want %d with that of %s", session, len(got), len(files), file.Record.Name)
			}
		}
	}
	awaitExposed := func(want ...string) {
		t.Helper()
		testfleet.Await(t, fmt.Sprint("the status to name ", want), func() bool {
			return slices.Equal(parse[struct{ Exposed []string }](t, asOperator(t, fleet, "status", "--json").WantStatus(0).Stdout).Exposed, want)
		})
	}
	// The roots are read once, as a long-lived client reads them.
	begin := client.Code("python", fmt.Sprintf("import ssl, urllib.request as u\nroots = ssl.create_default_context()\n"+
		"def show(): print(u.urlopen(%q, context=roots).read().decode()[::-1])\nshow()", origin.URL))
	show, showCA := client.Code("python", "show()"), client.Command("sed /END/q $SSL_CERT_FILE")

	_, stolen := addWorker("stolen")
	path, old := addWorker("old")
	node := rig.NewWorker(t, binDir, path).Start(config)
	wantSealedFor("early", old)
	wantEqual(t, "before", do("early", "c", begin), "token-of-the-session-early\n")
	oldCA := do("early", "", showCA)
	awaitExposed()

	asOperator(t, fleet, "workers", "revoke", "stolen").WantStatus(0)
	awaitExposed(node.ID())
	asOperator(t, fleet, "status", "--check").WantStatus(0).WantInStdout("a revoked key knew the secret that " + node.ID())
	newPath, fresh := addWorker("fresh")
	if len(fresh.LaterSecrets) != 1 || slices.ContainsFunc(stolen.Secrets(), func(s []byte) bool { return bytes.Equal(s, fresh.LaterSecrets[0]) }) {
		t.Fatal("the new file has no secret that the revoked one lacks")
	}
	for _, row := range parse[[]struct {
		Name    string
		Exposed bool
	}](t, asOperator(t, fleet, "workers", "list", "--json").Stdout) {
		wantEqual(t, "whether the secret of "+row.Name+" is exposed", row.Exposed, row.Name != "fresh")
	}

	// A worker with the new secret counts only if its profile has the credential.
	peer := rig.NewWorker(t, binDir, newPath).Start("profiles: {default: {}}")
	wantSealedFor("early", old)
	peer.Signal(syscall.SIGTERM)
	peer.Start(config)
	wantSealedFor("mixed", old, fresh)
	peer.Signal(syscall.SIGTERM)

	check(t, os.WriteFile(path, fresh.JSON(), 0o600))
	if !node.Reload(config) {
		t.Fatal("the worker refused its new file")
	}
	awaitExposed()
	wantSealedFor("late", fresh)
	wantEqual(t, "a process from before the new secret", do("early", "c", show), "token-of-the-session-early\n")
	wantEqual(t, "the CA of a sandbox that is awake", do("early", "", showCA), oldCA)

	do("early", "", client.Pause())
	do("early", "", client.Keep(wire.MaxCredentialLifetime))
	if do("early", "", showCA) == oldCA {
		t.Error("the sandbox has started again, and still trusts the old CA")
	}
	wantEqual(t, "under the new CA", do("early", "d", begin), "token-of-the-session-early\n")

	// Revoking a key that was merely replaced exposes nobody. One that knew the new secret does.
	asOperator(t, fleet, "workers", "revoke", "old").WantStatus(0)
	awaitExposed()
	addWorker("spare")
	asOperator(t, fleet, "workers", "revoke", "spare").WantStatus(0)
	awaitExposed(node.ID())
	_, third := addWorker("third")
	wantEqual(t, "the earlier secrets of the next file", third.Secrets()[:len(third.Secrets())-1], fresh.Secrets())
}
