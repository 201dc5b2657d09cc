package client

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// precheck settles r's profile and runs the agent's side of the guard, which saves
// a trip and touches no session. The worker's has the authority.
func (c *Client) precheck(ctx context.Context, r *wire.ExecutionRequest, o Options) (wire.ScopeMode, error) {
	var refusal *wire.Error
	for _, fresh := range []bool{false, true} { // an old advert may allow, but not refuse
		adverts, err := c.fetchAdverts(ctx, fresh)
		if err != nil {
			return "", err
		}
		r.Profile = cmp.Or(o.Profile, c.defaultProfile(adverts))
		if err := c.checkKey(r); err != nil {
			return "", err
		}
		omitUnservedTime(r, adverts)
		omitUnservedSync(r, adverts)
		var mode wire.ScopeMode
		mode, refusal = c.judge(r, adverts)
		if refusal == nil && !o.Anywhere {
			refusal = checkOwnFiles(r, adverts)
		}
		if refusal == nil {
			return mode, nil
		}
	}
	audit.Refusal(c.log, audit.Agent, c.creds().Record, r.Heading(), refusal)
	return "", refusal
}

func (c *Client) checkKey(r *wire.ExecutionRequest) error {
	err := c.creds().Record.Permits(r.Heading())
	audit.Refusal(c.log, audit.Agent, c.creds().Record, r.Heading(), wire.AsError(err, wire.CodeInternal))
	return err
}

// judge allows what any worker would: during an upgrade they may disagree.
func (c *Client) judge(r *wire.ExecutionRequest, adverts []*wire.Advert) (wire.ScopeMode, *wire.Error) {
	var refusal *wire.Error
	for _, advert := range adverts {
		profile := advert.Profile(r.Profile)
		if profile == nil {
			continue
		}
		if r.Protocol() > advert.Protocol {
			return "", cmp.Or(refusal, wire.UnsupportedProtocol(r.Protocol(), advert.Protocol))
		}
		verdict := guard.Check(r, profile, guard.Chain{})
		if verdict.Allowed {
			return profile.Scope, nil
		}
		refusal = cmp.Or(refusal, verdict.Refusal)
	}
	switch {
	case refusal != nil:
		return "", refusal
	case r.Op == wire.OpDestroy: // its node may be down, or have dropped the profile
		return wire.PerSession, nil
	case slices.ContainsFunc(adverts, func(a *wire.Advert) bool { return slices.Contains(a.Withheld, r.Profile) }):
		return "", wire.NotInAudience(r.Profile, c.creds().Record.Tenant)
	}
	var served []string
	for _, p := range c.usableProfiles(adverts) {
		served = append(served, p.Name)
	}
	return "", wire.Errorf(wire.CodeNotFound, "no running worker serves the profile %q; they serve: %s", r.Profile, strings.Join(served, ", "))
}

// omitUnservedTime sends a put without its time while any worker would refuse that, as during an upgrade.
func omitUnservedTime(r *wire.ExecutionRequest, adverts []*wire.Advert) {
	if r.File != nil && slices.ContainsFunc(adverts, func(a *wire.Advert) bool { return a.Protocol < wire.Protocol6 }) {
		r.File.Modified = 0
	}
}

// omitUnservedSync has a whole folder sent while any worker could do no less. A Get then leaves out what is excluded
// on this side. Only a Put's deleting cannot be done here, and is left to be served or refused.
func omitUnservedSync(r *wire.ExecutionRequest, adverts []*wire.Advert) {
	cannot := func(a *wire.Advert) bool {
		profile := a.Profile(r.Profile)
		return profile != nil && !profile.Capabilities.Syncs
	}
	if slices.ContainsFunc(adverts, cannot) {
		r.OmitCompare()
		if !r.Deletes() {
			r.Sync = nil
		}
	}
}

// sameWork returns the hashes of a Get's work with its patterns and without. Which was sent depends on the workers of the time.
func sameWork(r wire.ExecutionRequest, ref reference, exclude []string) []wire.Digest {
	r.StreamInput, r.Sync = false, nil
	whole := r.WorkHash(ref.scope, ref.id)
	r.Sync = &wire.Sync{Exclude: exclude}
	return []wire.Digest{whole, r.WorkHash(ref.scope, ref.id)}
}
