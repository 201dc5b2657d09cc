package host

import (
	"context"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// fingerprints are digests of the settings that a guest was started with.
type fingerprints struct {
	// Profile covers only the guest's own profile.
	Profile string `json:"profile_fingerprint,omitempty"`
	// WithHidden also covers the hidden paths, which any profile can change.
	// It is all that the last release records and compares.
	WithHidden string `json:"fingerprint"`
}

// hashedClaims never grows: a release that claims a further limit must not replace every guest for that.
var hashedClaims = []wire.Limit{wire.LimitMemory, wire.LimitCPU, wire.LimitPids, wire.LimitDisk, wire.LimitNetwork, wire.LimitFSRead, wire.LimitFSWrite}

func fingerprintsOf(settings providers.Settings, capabilities wire.Capabilities) fingerprints {
	var enforces []wire.Limit
	for _, limit := range capabilities.Enforces {
		if slices.Contains(hashedClaims, limit) {
			enforces = append(enforces, limit)
		}
	}
	digest := func(hidden []string) string {
		hash := wire.NewContentHash()
		hash.Write(wire.Marshal(struct {
			Env          map[string]string
			Path, Hidden []string
			Limits       confighash.Limits
			Enforces     []wire.Limit
		}{settings.Env, settings.Path, hidden, confighash.LimitsOf(settings.Limits), enforces}))
		return wire.Digest(hash.Sum(nil)).String()
	}
	return fingerprints{Profile: digest(nil), WithHidden: digest(settings.Hidden)}
}

// isCurrent reports whether a running guest was started under the profile's present settings, and shows nothing that is hidden.
func (p *provider) isCurrent(place Place, r *record) bool {
	if r.Profile == "" && r.WithHidden == p.fingerprints.WithHidden {
		r.Profile, r.Uncovered = p.fingerprints.Profile, p.backend.Exposed(r.Guest)
		_ = place.Store(recordFile, r) // at worst a change to another profile restarts it
		return p.rootIsCurrent(r.Root)
	}
	return p.matches(r)
}

// matches is isCurrent without its update of the record.
func (p *provider) matches(r *record) bool {
	if !p.rootIsCurrent(r.Root) {
		return false
	}
	if r.Profile == "" {
		return r.WithHidden == p.fingerprints.WithHidden
	}
	isNew := func(path string) bool { return !slices.Contains(r.Uncovered, path) }
	return r.Profile == p.fingerprints.Profile && !slices.ContainsFunc(p.exposed(r), isNew)
}

func (p *provider) Outdated(_ context.Context, handle providers.Handle) (bool, error) {
	place, err := PlaceOf(p.dir, handle)
	if err != nil {
		return false, err
	}
	r, err := place.readRecord()
	return r != nil && r.Guest.Running() && !p.matches(r), err
}

// noteUncovered records the hidden paths that a new guest has left alone, as no job can reach them.
// Otherwise each Open would restart it in vain.
func (p *provider) noteUncovered(place Place, r record) {
	r.Uncovered = p.exposed(&r)
	if r.Uncovered != nil {
		_ = place.Store(recordFile, r) // at worst the next worker restarts it
	}
}
