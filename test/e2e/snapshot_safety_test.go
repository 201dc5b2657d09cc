package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A submitter runs submit with one agent's credentials, and perhaps for a user. The words of command are split at spaces.
type submitter func(command string, args ...string) providertest.Outcome

func submitterOf(t *testing.T, agent testfleet.Member, flags ...string) submitter {
	return func(command string, args ...string) providertest.Outcome {
		t.Helper()
		return runAs(t, agent.Path, "submit", slices.Concat(strings.Fields(command), flags, args)...)
	}
}

func TestSnapshot_AnIDGivesNoAccess(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, "")
	agent := func(tenant, name string) testfleet.Member {
		return fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: tenant, Name: name, ActForUsers: true})
	}
	coder := agent(testfleet.Tenant, "coder")
	owner, otherUser := submitterOf(t, coder, "--user", "ann"), submitterOf(t, coder, "--user", "bob")
	owner("run", "echo secret > f").WantStatus(0)
	private := printedID(t, owner("snapshot create --name private"))
	shared := printedID(t, owner("snapshot create --name shared --shared"))

	for who, c := range map[string]struct {
		submit submitter
		hidden []string
	}{
		"another user":   {otherUser, []string{private, "private"}},
		"no user":        {submitterOf(t, coder), []string{private}},
		"another agent":  {submitterOf(t, agent(testfleet.Tenant, "other"), "--user", "ann"), []string{private, shared}},
		"another tenant": {submitterOf(t, agent(testfleet.OtherTenant, "coder"), "--user", "ann"), []string{private, shared}},
	} {
		t.Log(who)
		c.submit("run --session own", "true").WantStatus(0)
		listed := c.submit("snapshot list --json").WantStatus(0).Stdout
		for _, snapshot := range c.hidden {
			for _, command := range []string{"ls --from %s", "ls --mount %s:/data", "restore --session own %s", "snapshot export %s -", "snapshot rm %s"} {
				c.submit(fmt.Sprintf(command, snapshot)).Want(125, "").WantInStderr("sandyard: not_found: ")
			}
			wantEqual(t, "whether the list has "+snapshot, strings.Contains(listed, snapshot), false)
		}
	}

	otherUser("run --from shared", "cat f").Want(0, "secret\n")
	otherUser("snapshot rm", shared).WantStatus(125)
	for _, snapshot := range []string{private, shared} {
		owner("run --session "+snapshot, "--from", snapshot, "cat f").Want(0, "secret\n")
	}
}

func TestSnapshot_WidensNoPolicy(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t)
	image := registry.Push(t, "task:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}})
	config := fmt.Sprintf("profiles:\n  default: {}\n  images: {policy: {images: [%q]}}\n", registry.Host+"/*")
	refusedBy := map[string]string{"images": "default"}
	if os.Geteuid() == 0 { // which a writable root takes
		config += fmt.Sprintf("  root: {policy: {images: [%q], writable_root: true}}\n", registry.Host+"/*")
		refusedBy["root"] = "images"
	}
	f := startedFleet(t, config)
	for wide, narrow := range refusedBy {
		in := func(profile, session string) shell {
			return shell{t, f, []string{"--profile", profile, "--session", wide + session}}
		}
		in(wide, "").with("--image", image.Tagged).run("echo kept > /workspace/f; echo root > /marker || true").WantStatus(0)
		id := printedID(t, in(wide, "").snapshot("create"))
		in(wide, "-copy").with("--from", id, "--json").run("cat /workspace/f").WantInStdout(`"stdout":"kept\n"`, image.Pinned)

		in(narrow, "-new").with("--from", id).wantRefusal(wire.CodePermissionDenied, "run", "--", "true")
		old := in(narrow, "-old")
		old.run("echo mine > f").WantStatus(0)
		old.wantRefusal(wire.CodePermissionDenied, "restore", id)
		old.run("cat f").Want(0, "mine\n")
	}
}

func TestSnapshot_HoldsNoCredential(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	origin := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%d %d", len(r.Header.Get("X-Session")), len(r.Header.Get("X-Profile")))
	}))
	const ofSession, ofProfile = "session-0123456789ab", "profile-0123456789abcdef"
	f := startedFleet(t, fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    policy: &network {network_egress: allowlist, network_allow: [%[2]q], network_allow_private: [127.0.0.1/32]}
  session:
    policy: {<<: *network, credentials: [{name: api, host: %[2]q, header: X-Session, from: session}]}
  profile:
    policy: {<<: *network, credentials: [{host: %[2]q, header: X-Profile, value_file: %[3]q}]}
`, ca.File(), origin.Host, writeFile(t, t.TempDir(), "token", ofProfile)))
	ask := fmt.Sprintf(`import http.client, os
c = http.client.HTTPSConnection(os.environ["HTTPS_PROXY"][7:]); c.set_tunnel(%q); c.request("GET", "/")
print(c.getresponse().read().decode())`, origin.Host)
	in := func(profile, session string) shell {
		return shell{t, f, []string{"--profile", profile, "--session", session}}
	}

	setCredential(in("session", "s"), ofSession, "api").WantStatus(0)
	for profile, c := range map[string]struct{ sent, startsIn string }{"session": {"20 0\n", "session"}, "profile": {"0 24\n", "default"}} {
		source := in(profile, "s")
		source.submit("code", ask).Want(0, c.sent)
		source.run("env > variables; echo a-marker > marker").WantStatus(0)
		id := printedID(t, source.snapshot("create"))
		in(c.startsIn, "copy").with("--from", id).submit("code", ask).Want(0, "0 0\n")

		exported := unpacked(t, []byte(source.snapshot("export", id, "-").WantStatus(0).Stdout))
		for text, want := range map[string]bool{"a-marker": true, ofSession: false, ofProfile: false, "PRIVATE KEY": false} {
			wantEqual(t, "whether the export has "+text, bytes.Contains(exported, []byte(text)), want)
		}
	}
}

// unpacked returns all the files of an export, one after the other, with none compressed.
func unpacked(t *testing.T, export []byte) (all []byte) {
	t.Helper()
	decoder, err := zstd.NewReader(nil)
	check(t, err)
	defer decoder.Close()
	for files := tar.NewReader(bytes.NewReader(export)); ; {
		_, err := files.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		check(t, err)
		content, err := io.ReadAll(files)
		check(t, err)
		if plain, err := decoder.DecodeAll(content, nil); err == nil {
			content = plain
		} else if plain, err := gzip.NewReader(bytes.NewReader(content)); err == nil {
			content, err = io.ReadAll(plain)
			check(t, err)
		}
		all = append(all, content...)
	}
}

func TestSnapshot_CountsAgainstTheTenantsQuota(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	check(t, fleet.Admin.Directory().PutTenant(testfleet.Context(t), queue.Tenant{Name: testfleet.Tenant, Quotas: queue.Quotas{StoredBytes: 4 << 20}}))
	fleetStartNode(t, fleet, "")
	submit := submitterOf(t, fleet.Agent("coder"))
	submit("run", "head -c 2500000 /dev/urandom > first").WantStatus(0)
	first := printedID(t, submit("snapshot create"))
	sums := submit("run", "head -c 2500000 /dev/urandom > second; cksum *").WantStatus(0).Stdout
	// A restore that cannot keep what it would replace replaces nothing.
	for _, command := range []string{"snapshot create", "fork default copy", "restore " + first} {
		submit(command).Want(125, "").WantInStderr("quota_exceeded")
	}
	submit("run", "cksum *; rm second").Want(0, sums)
	printedID(t, submit("snapshot create"))
}
