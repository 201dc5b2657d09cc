package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *server) addSessionTools() {
	addTool(s, &sdk.Tool{
		Name: "list_sandbox_sessions", Title: "List sessions", Annotations: reads(),
		Description: "List your sessions that have a sandbox, the most recently used first, and describe the profiles on offer.",
	}, listSessions)
	addTool(s, &sdk.Tool{
		Name: "new_sandbox_session", Title: "Make a session",
		Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(true)}, // it may pull an image
		Description: "Make an empty sandbox with files, packages and variables of its own, and get the sandbox_session_id to pass to other tools. " +
			"You need it only to keep work apart: the default session is always there.",
	}, newSession)
	addTool(s, &sdk.Tool{
		Name: "destroy_sandbox_session", Title: "Destroy a session", Annotations: overwrites(),
		Description: "Delete a session's sandbox for good, with its files, packages, variables, background jobs and checkpoints. The default session starts again empty at its next use.",
	}, destroySession)
}

type session struct {
	Session  string `json:"sandbox_session_id"`
	Profile  string `json:"profile"`
	Default  bool   `json:"default"            jsonschema:"Whether calls with no sandbox_session_id use it, under its profile."`
	State    string `json:"state"              jsonschema:"awake, or stopped: its files are kept, and the next call wakes it."`
	LastUsed string `json:"last_used"`
}

type sessionList struct {
	Sessions []session `json:"sessions"`
	Omitted  int       `json:"omitted,omitempty" jsonschema:"How many older sessions were left out."`
	Profiles []string  `json:"profiles"          jsonschema:"What each profile offers."`
}

func (l sessionList) present() *sdk.CallToolResult {
	lines := []string{fmt.Sprintf("Sessions with a sandbox: %d", len(l.Sessions)+l.Omitted)}
	for _, s := range l.Sessions {
		line := fmt.Sprintf("- %q: profile %s, %s, last used %s", s.Session, s.Profile, s.State, s.LastUsed)
		if s.Default {
			line += " (the default session)"
		}
		lines = append(lines, line)
	}
	if l.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("[... %d older sessions left out ...]", l.Omitted))
	}
	return text(strings.Join(lines, "\n") + "\nProfiles:\n- " + strings.Join(l.Profiles, "\n- "))
}

type listArgs struct {
	Profile string `json:"profile,omitempty" jsonschema:"List only this profile's sessions, and describe only it."`
}

func listSessions(ctx context.Context, c *call, in listArgs) (sessionList, error) {
	if in.Profile != "" {
		if _, err := c.profile(ctx, in.Profile); err != nil {
			return sessionList{}, err
		}
	}
	all, err := c.fleet.offer(ctx, "")
	if err != nil {
		return sessionList{}, err
	}
	sessions, err := c.caller.Client.Sessions(ctx, in.Profile, c.User)
	if err != nil {
		return sessionList{}, err
	}
	offered := c.narrow(all)
	list := sessionList{Sessions: []session{}, Profiles: describeProfiles(offered, maxProfileListBytes)}
	if named := offered.profile(in.Profile); named != nil {
		list.Profiles = []string{describeProfile(named, offered.defaultProfile)}
	}
	slices.SortStableFunc(sessions, func(a, b wire.SessionInfo) int { return cmp.Compare(b.LastUsed, a.LastUsed) })
	for _, s := range sessions {
		id := cmp.Or(s.Session, c.Session) // any name reaches the one sandbox of per_runtime
		switch profile := offered.profile(s.Profile); {
		case !c.hasSession(id), c.barsProfile(s.Profile, all), profile != nil && profile.Scope == wire.PerCall:
		case len(list.Sessions) == maxListed:
			list.Omitted++
		default:
			row := api.SessionOf(s)
			list.Sessions = append(list.Sessions, session{id, row.Profile, id == c.Session, row.State, row.LastUsed.Format(time.RFC3339)})
		}
	}
	return list, nil
}

type newSessionArgs struct {
	Profile string `json:"profile,omitempty" jsonschema:"The kind of sandbox, from the server's instructions. Leave it out for the default."`
	Image   string `json:"image,omitempty"   jsonschema:"A container image that matches the profile's images, such as python:3.13-slim. Leave it out for the profile's own."`
}

func newSession(ctx context.Context, c *call, in newSessionArgs) (outcome, error) {
	profile, err := c.profile(ctx, in.Profile)
	if err != nil {
		return outcome{}, err
	}
	p := place{newSessionName(c.Session), profile}
	if err := p.needsMemory(); err != nil {
		return outcome{}, err
	}
	if profile.Scope == wire.PerRuntime {
		return outcome{}, advise(wire.Errorf(wire.CodeCapabilityUnsupported, "the profile %q has one sandbox, which all sessions share", profile.Name),
			"Leave sandbox_session_id out and work in a folder of your own, or use another profile.")
	}
	options := c.options(p)
	options.Existing, options.Image = false, in.Image
	result := c.run(ctx, client.Mkdir("."), options) // the least that makes a sandbox
	o := p.outcome(result)
	o.ifDone = fmt.Sprintf("Made a session with the profile %s.\nsandbox_session_id: %s", profile.Name, p.session)
	o.ifPending = fmt.Sprintf("The sandbox is still being made. Wait for it with check_sandbox_task.\nsandbox_session_id: %s", p.session)
	return o, nil
}

func destroySession(ctx context.Context, c *call, in placeArgs) (outcome, error) {
	// An ignored key, such as id or name, may have named another session than the default.
	if in.Session == "" && slices.ContainsFunc(c.notices, func(n wire.Notice) bool { return n.Code == noticeUnknownArguments }) {
		return outcome{}, advise(wire.Errorf(wire.CodeInvalidRequest, "the call has an unknown argument and no sandbox_session_id, so it is not plain which session is meant"),
			fmt.Sprintf("Nothing was destroyed. Pass sandbox_session_id, which is %q for the default session.", c.Session))
	}
	p, err := c.locate(ctx, in)
	if err != nil {
		return outcome{}, err
	}
	o := p.outcome(c.run(ctx, client.Destroy(client.DestroyOptions{}), c.options(p)))
	if o.Status == wire.StatusCompleted && takesSnapshots(p.profile) {
		if err := removeCheckpoints(ctx, c, p); err != nil {
			o.notice(noticeCheckpointsLeft, "some of the session's checkpoints stay until they expire: %v", err)
		}
	}
	o.ifDone = fmt.Sprintf("Destroyed the session %q of the profile %s.", p.session, p.profile.Name)
	return o, nil
}
