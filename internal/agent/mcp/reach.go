package mcp

import (
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Reach says which of a user's sessions, and which profiles, a model may use.
type Reach struct {
	// Session serves a call that names none, and is required. The model also reaches the sessions that it makes from there.
	Session string
	// AllSessions lets it reach every other session too.
	AllSessions bool
	// Profiles are those that it may pick, and the first serves a call that names none. Empty means all that isolate.
	Profiles []string
}

func (r Reach) hasSession(name string) bool {
	return r.AllSessions || name == r.Session || madeFrom(r.Session, name)
}

// barsProfile takes all that the fleet offers. It leaves a profile that no worker serves for the fleet to refuse.
func (r Reach) barsProfile(name string, all *offer) bool {
	if len(r.Profiles) > 0 {
		return !slices.Contains(r.Profiles, name)
	}
	profile := all.profile(name)
	return profile != nil && !isolates(profile)
}

// isolates is false for an attached environment, which is someone else's, and which all sessions share.
func isolates(p *wire.Profile) bool {
	can := p.Capabilities
	return can.Isolation != "" && can.Isolation != wire.IsolationNone && !can.Attached
}

// narrow returns the part of the fleet's offer that the model may use. It has no default only if it is empty.
func (r Reach) narrow(all *offer) *offer {
	o := &offer{profiles: slices.DeleteFunc(slices.Clone(all.profiles), func(p wire.Profile) bool { return r.barsProfile(p.Name, all) })}
	switch {
	case len(r.Profiles) > 0:
		o.defaultProfile = r.Profiles[0]
	case !r.barsProfile(all.defaultProfile, all):
		o.defaultProfile = all.defaultProfile
	case len(o.profiles) > 0:
		o.defaultProfile = o.profiles[0].Name
	}
	return o
}

const noProfileAdvice = "Tell the user, who can name a profile for this server with --profile, or over HTTP with the header Sandyard-Profile."

// refuseProfile explains a name that is not in a narrowed offer.
func (o *offer) refuseProfile(name string) error {
	if name == "" {
		return advise(wire.Errorf(wire.CodePermissionDenied, "none of the fleet's profiles isolates its sandboxes, so none is on offer"), noProfileAdvice)
	}
	nextStep := noProfileAdvice
	if len(o.profiles) > 0 {
		var names []string
		for _, p := range o.profiles {
			names = append(names, p.Name)
		}
		nextStep = "Pass one of these as profile: " + strings.Join(names, ", ") + "."
	}
	return advise(wire.Errorf(wire.CodeNotFound, "the profile %.80q is not on offer", name), nextStep)
}
