package wire

import "slices"

// An Audience is the tenants that a profile serves. With neither field it is all
// of them, which is what a worker that does not know the field does.
type Audience struct {
	Tenants   []string `msgpack:"tenants,omitempty"`
	FirstOnly bool     `msgpack:"first_only,omitempty"` // the tenant that the fleet began with
}

// IsZero reports whether the audience is all tenants.
func (a Audience) IsZero() bool { return a.Tenants == nil && !a.FirstOnly }

// Includes takes a tenant, and the fleet's first.
func (a Audience) Includes(tenant, first string) bool {
	return a.IsZero() || a.FirstOnly && tenant == first || slices.Contains(a.Tenants, tenant)
}

// SeenBy returns the advert as one tenant may see it: with the profiles that
// serve it, only the names of the others, and no word of other tenants.
func (a *Advert) SeenBy(tenant, first string) *Advert {
	seen := *a
	seen.Profiles = nil
	for _, p := range a.Profiles {
		if p.Audience.Includes(tenant, first) {
			p.Audience = Audience{}
			seen.Profiles = append(seen.Profiles, p)
		} else {
			seen.Withheld = append(seen.Withheld, p.Name)
		}
	}
	return &seen
}

// NotInAudience is the refusal of a profile that does not serve a tenant.
func NotInAudience(profile, tenant string) *Error {
	return Errorf(CodePermissionDenied, "the profile %.80q does not serve the tenant %s; "+
		"trying again will not help until its operator lists that tenant under the profile's `tenants`", profile, tenant)
}
