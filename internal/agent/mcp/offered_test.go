package mcp

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ableProfile can serve every built-in tool.
func ableProfile(name string) wire.Profile {
	languages := []string{bash, node, python}
	return wire.Profile{
		Name: name, Scope: wire.PerSession, Images: []string{"python:*"}, Limits: map[string]string{"memory_mb": "2048", "pids": "512"},
		Policy: wire.Policy{PackageInstall: &wire.InstallPolicy{Ecosystems: []string{python}}},
		Capabilities: wire.Capabilities{
			Operations: wire.Ops(), Languages: languages, Contexts: languages, Ecosystems: []string{python},
			Isolation: wire.IsolationNamespaces, Background: true, Images: true, Snapshots: true,
		},
	}
}

// advertise gives a fleet an offer that it will not ask for again. The last profile is the default.
func advertise(fleet *Fleet, profiles ...wire.Profile) *Fleet {
	fleet.offered.Store(&offer{profiles: profiles, defaultProfile: profiles[len(profiles)-1].Name, asked: time.Now().Add(time.Hour)})
	return fleet
}

func clientOf(t *testing.T, fleet *Fleet, options *sdk.ClientOptions) *sdk.ClientSession {
	t.Helper()
	near, far := sdk.NewInMemoryTransports()
	if _, err := NewServer(fleet, Config{Reach: Reach{Session: "s"}}).Connect(t.Context(), far, nil); err != nil {
		t.Fatal(err)
	}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, options).Connect(t.Context(), near, &sdk.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

func toolsOf(t *testing.T, session *sdk.ClientSession) []*sdk.Tool {
	t.Helper()
	list, err := session.ListTools(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return list.Tools
}

// shownWith lists each tool, and each of its arguments as tool.argument.
func shownWith(t *testing.T, profiles ...wire.Profile) (names []string) {
	t.Helper()
	for _, tool := range toolsOf(t, clientOf(t, advertise(&Fleet{}, profiles...), nil)) {
		names = append(names, tool.Name)
		for argument := range tool.InputSchema.(map[string]any)["properties"].(map[string]any) {
			names = append(names, tool.Name+"."+argument)
		}
	}
	return names
}

func TestTools_AreOnlyThoseThatAProfileServes(t *testing.T) {
	t.Parallel()
	all := shownWith(t, ableProfile("a"), ableProfile("b"))
	for key := range needs {
		if !slices.ContainsFunc(all, func(name string) bool { return strings.HasSuffix(name, key) }) {
			t.Errorf("needs has %q, which is no tool or argument", key)
		}
	}
	for lost, change := range map[string]func(*wire.Profile){
		"run_command.profile":                      func(*wire.Profile) {},
		"install_packages":                         func(p *wire.Profile) { p.Policy.PackageInstall = nil },
		"run_code":                                 func(p *wire.Profile) { p.Policy.Languages = &[]string{} },
		"run_code.context run_command.context":     func(p *wire.Profile) { p.Capabilities.Contexts = nil },
		"new_sandbox_session.image":                func(p *wire.Profile) { p.Images = nil },
		"snapshot_sandbox restore_sandbox":         func(p *wire.Profile) { p.Capabilities.Snapshots = false },
		"start_background_job":                     func(p *wire.Profile) { p.Capabilities.Background = false },
		"read_sandbox_file write_sandbox_file":     func(p *wire.Profile) { p.Scope = wire.PerCall },
		"run_code.sandbox_session_id":              func(p *wire.Profile) { p.Scope = wire.PerRuntime },
		"read_background_output read_sandbox_file": func(p *wire.Profile) { p.Capabilities.Operations = []wire.Op{wire.OpRun} },
	} {
		lesser := ableProfile("lesser")
		change(&lesser)
		alone, withAnother := shownWith(t, lesser), shownWith(t, ableProfile("able"), lesser)
		for name := range strings.FieldsSeq(lost) {
			if slices.Contains(alone, name) || !slices.Contains(withAnother, name) || !slices.Contains(alone, "run_command.command") {
				t.Errorf("want %s only beside a profile that serves it; got %v alone, and %v beside one", name, alone, withAnother)
			}
		}
	}
}

func TestTools_AreAnnouncedWhenTheOfferChanges(t *testing.T) {
	t.Parallel()
	changed := make(chan struct{}, 10)
	fleet := advertise(&Fleet{}, ableProfile("a"))
	session := clientOf(t, fleet, &sdk.ClientOptions{ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) { changed <- struct{}{} }})
	toolsOf(t, session)
	advertise(fleet, ableProfile("a"), ableProfile("b"))
	toolsOf(t, session)
	select {
	case <-changed:
	case <-time.After(time.Minute):
		t.Fatal("the client was not told")
	}
}

func TestTools_HaveTrueAnnotations(t *testing.T) {
	t.Parallel()
	const reads, runs, overwrites = "read-only idempotent", "destructive open", "destructive idempotent"
	want := map[string]string{
		"read_sandbox_file": reads, "read_background_output": reads, "list_background_jobs": reads, "list_sandbox_sessions": reads, "check_sandbox_task": reads,
		"run_code": runs, "run_command": runs, "start_background_job": runs, "write_background_input": runs,
		"write_sandbox_file": overwrites, "cancel_sandbox_task": overwrites, "destroy_sandbox_session": overwrites,
		"edit_sandbox_file": "destructive", "restore_sandbox": "destructive", "signal_background_job": "destructive",
		"install_packages": "destructive idempotent open", "new_sandbox_session": "open", "snapshot_sandbox": "",
	}
	for _, tool := range toolsOf(t, clientOf(t, advertise(&Fleet{}, ableProfile("a")), nil)) {
		a := tool.Annotations
		var got []string
		for i, holds := range []bool{a.ReadOnlyHint, *a.DestructiveHint, a.IdempotentHint, *a.OpenWorldHint} {
			if holds {
				got = append(got, []string{"read-only", "destructive", "idempotent", "open"}[i])
			}
		}
		if wanted, known := want[tool.Name]; !known || strings.Join(got, " ") != wanted {
			t.Errorf("%s is %q, want %q", tool.Name, got, wanted)
		}
	}
}

func TestInstructions_StayShort(t *testing.T) {
	t.Parallel()
	var profiles []wire.Profile
	for i := range 100 {
		profiles = append(profiles, ableProfile(fmt.Sprint("profile-", i)))
	}
	profiles[99].Limits["network_allow"] = strings.Repeat("host.example.com,", 500)
	text := clientOf(t, advertise(&Fleet{}, profiles...), nil).InitializeResult().Instructions
	if len(text) > maxInstructionBytes {
		t.Errorf("the instructions have %d bytes, want at most %d", len(text), maxInstructionBytes)
	}
	described := strings.Count(text, ": languages: ")
	for _, part := range []string{"Do not work around it", "Profiles:\n- profile-99 (default)", fmt.Sprint(100-described, " more"), "snapshot_sandbox"} {
		if !strings.Contains(text, part) {
			t.Errorf("the instructions lack %q:\n%s", part, text)
		}
	}

	plain := wire.Profile{Name: "plain", Capabilities: wire.Capabilities{Isolation: wire.IsolationContainer}}
	text = clientOf(t, advertise(&Fleet{}, plain), nil).InitializeResult().Instructions
	for _, part := range []string{"snapshot_sandbox", "start_background_job", "context"} {
		if strings.Contains(text, part) {
			t.Errorf("the instructions name %s, which no profile serves:\n%s", part, text)
		}
	}
}
