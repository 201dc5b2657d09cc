package guard

import "github.com/sandyard-project/sandyard/pkg/wire"

// checkBase refuses a sandbox that the provider could not make from snapshots. What
// these hold is unknown here, so the worker judges their image and root once it has looked them up.
func checkBase(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	switch can := profile.Capabilities; {
	case r.Snapshot != "" && !can.Snapshots:
		return noSnapshots(profile)
	case len(r.Mounts) > 0 && !can.Mounts:
		return unsupported("the %s provider of profile %q cannot mount a snapshot", profile.Type, profile.Name)
	}
	return nil
}

// checkSnapshotOperation judges one that reads or writes the store.
func checkSnapshotOperation(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	switch {
	case !profile.Capabilities.Snapshots:
		return noSnapshots(profile)
	case profile.Scope == wire.PerCall && r.Op != wire.OpExport && r.Op != wire.OpImport:
		return unsupported("the profile %q keeps no sandbox from one call to the next, so %s has none to act on", profile.Name, r.Op)
	}
	return nil
}

func noSnapshots(profile *wire.Profile) *wire.Error {
	return unsupported("the %s provider of profile %q has no snapshots", profile.Type, profile.Name)
}
