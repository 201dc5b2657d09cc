package providers

import (
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Settings are what a Factory gets from one profile and its worker.
type Settings struct {
	// Profile is its name. It is empty if the profile has gone: see Factory.
	Profile string
	// Owner names this worker's node. It marks sandboxes as ours on a back end
	// that others use too.
	Owner string
	// Fleet is the root key of the worker's fleet, and Prove returns a sealed
	// wire.Proof for a guest that has it.
	Fleet wire.PublicKey
	Prove func(scope wire.Digest, nonce [32]byte) []byte
	// StateDir is private to the worker, lasts across restarts, and is shared
	// by the profiles of one type. It may not exist yet, and its path may be long.
	StateDir string
	// Hidden lists host paths that no sandbox may see, whatever else is shared:
	// the worker's state and credentials.
	Hidden []string
	// Guest is the path of the guest program for this machine.
	Guest string

	// Env is added to each job's otherwise clean environment, and Path to the
	// front of its PATH.
	Env  map[string]string
	Path []string

	// AttachTo names someone else's environment to run jobs in. A provider that
	// can must then set Capabilities.Attached.
	AttachTo string
	// Impersonate says that each Ref and Job will name a user, if the Provider is an Impersonator.
	Impersonate bool

	// WritableRoot asks for a root file system that each sandbox can change and keeps. A provider that gives it sets Capabilities.WritableRoot.
	WritableRoot bool
	// SessionImages says that the policy lets a request name an image.
	SessionImages bool
	// Images is for a provider that pulls images itself.
	Images ImageSettings

	Limits Limits
	// Network is for a provider that is Firewalled. Any other leaves the hosts to the broker.
	Network Network
	// Toolchain holds what the profile declares. A nil map leaves the choice to the provider.
	Toolchain Toolchain
	// Decode reads the provider's own keys, from the profile's block that is
	// named by its type, into a struct with yaml tags. A key that the struct
	// lacks is an error that gives the file and line.
	Decode func(into any) error
	// ConfigDir is where a relative path among those keys starts.
	ConfigDir string

	// Log is the worker's, and names the profile in each record.
	Log zerolog.Logger

	wrapped *wrappedProviders // set by Make
}

// ImageSettings say how a worker gets images, and how many it keeps.
type ImageSettings struct {
	// AuthFile is the path of registries' credentials, in Docker's format. Empty means none.
	AuthFile string
	// Mirrors maps a registry to the one that is asked in its place.
	Mirrors map[string]string
	// CacheMB is the size of the whole cache, past which images that no sandbox has are removed.
	CacheMB int64
}

// Limits bound one sandbox. A provider applies those that it can, and lists
// them in its Capabilities; the worker deals with the rest. Zero means no limit.
type Limits struct {
	MemoryMB int64
	CPU      float64 // cores
	Pids     int64
	DiskMB   int64
	// ReadPaths and WritePaths are host paths to show at the same place inside.
	ReadPaths, WritePaths []string
}

// A Network says which hosts a sandbox may reach. The zero Network allows none.
type Network struct {
	// Open allows all. Otherwise Allow holds the entries of network_allow, with hosts in place of its presets.
	Open  bool
	Allow []string
	// Unverified says that jobs may run whether or not the network is restricted. Otherwise a provider
	// that relies on its back end for that tests each sandbox, and refuses it with wire.CodePolicyUnenforceable.
	Unverified bool
}

// A Toolchain says which programs run code and install packages.
type Toolchain struct {
	// Runtimes maps a language, and Installers an ecosystem, to the start of an argv.
	Runtimes, Installers map[string][]string
	// Registries maps an ecosystem to the URLs that its installer must use, the main one first.
	Registries map[string][]string
}
