package mcp

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// placeArgs are the arguments that say which sandbox is meant.
type placeArgs struct {
	Session string `json:"sandbox_session_id,omitempty" jsonschema:"From new_sandbox_session. Leave it out for the default session."`
	Profile string `json:"profile,omitempty"            jsonschema:"The kind of sandbox; each has separate files. Leave it out for the session's own."`
}

// A place is a session of one profile.
type place struct {
	session string
	profile *wire.Profile
}

// locate refuses a session that has no sandbox, unless it is the default one:
// the fleet would make an empty sandbox for a mistyped id.
func (c *call) locate(ctx context.Context, in placeArgs) (p place, err error) {
	p.session = cmp.Or(in.Session, c.Session)
	if p.session != c.Session {
		in.Profile, err = c.profileOf(ctx, in)
		if err != nil {
			return p, err
		}
	}
	p.profile, err = c.profile(ctx, in.Profile)
	return p, err
}

// profile takes "" for the default one.
func (c *call) profile(ctx context.Context, name string) (*wire.Profile, error) {
	if name == "" && len(c.Profiles) > 0 {
		name = c.Profiles[0]
	}
	offered, err := c.offer(ctx, name)
	if err != nil {
		return nil, err
	}
	name = cmp.Or(name, offered.defaultProfile)
	if profile := offered.profile(name); profile != nil {
		return profile, nil
	}
	return nil, offered.refuseProfile(name)
}

// profileOf finds the profile under which a session has its sandbox. One that is out of reach looks like one that does not exist.
func (c *call) profileOf(ctx context.Context, in placeArgs) (string, error) {
	offered, err := c.offer(ctx, in.Profile)
	if err != nil {
		return "", err
	}
	var profiles []string
	for _, p := range offered.profiles {
		if p.Scope != wire.PerSession || !c.hasSession(in.Session) {
			continue
		}
		found, err := c.caller.Client.Session(ctx, c.caller.Options(p.Name, in.Session))
		if err != nil {
			return "", err
		}
		if found != nil {
			profiles = append(profiles, p.Name)
		}
	}
	switch {
	case len(profiles) == 0:
		return "", advise(wire.Errorf(wire.CodeNotFound, "the sandbox session %.80q is unknown, or has been destroyed", in.Session),
			"Take an id from list_sandbox_sessions, make one with new_sandbox_session, or leave sandbox_session_id out for the default session.")
	case slices.Contains(profiles, in.Profile):
		return in.Profile, nil
	case in.Profile == "" && len(profiles) == 1:
		return profiles[0], nil
	}
	return "", advise(wire.Errorf(wire.CodeInvalidRequest, "the session %.80q has a sandbox under these profiles: %s", in.Session, strings.Join(profiles, ", ")),
		"Pass one of them as profile, or use new_sandbox_session for another profile.")
}

// addressed sends a request to a place. It makes a sandbox only for the default session: another may have been destroyed since it was located.
func (c *call) addressed(o client.Options, p place) client.Options {
	o.Profile, o.Session, o.Existing, o.Progress = p.profile.Name, p.session, p.session != c.Session, c.progress.say
	return o
}

func (c *call) options(p place) client.Options { return c.addressed(c.caller.Options("", ""), p) }

// tooOldForExisting reports whether a request should be sent again without Options.Existing, which older workers refuse.
func tooOldForExisting(o client.Options, r *client.Result) bool {
	return o.Existing && r.Status == wire.StatusRefused && wire.CodeOf(r.Err()) == wire.CodeUnsupportedProtocol
}

// needsMemory refuses what is pointless where each call has a sandbox of its own.
func (p place) needsMemory() error {
	if p.profile.Scope != wire.PerCall {
		return nil
	}
	return advise(wire.Errorf(wire.CodeCapabilityUnsupported, "the profile %q has a new sandbox for each call, and keeps nothing from one to the next", p.profile.Name),
		"Do all of the work in one run_code or run_command call, or use another profile.")
}
