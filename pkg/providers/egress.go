package providers

import (
	"context"
	"net"
)

// Egress is a sandbox's one way out: the worker's broker. A provider that sets
// Capabilities.Brokered brings it each connection that a job makes to its proxy.
type Egress struct {
	// Serve speaks HTTP CONNECT on conn, and closes it. It returns when ctx ends.
	Serve func(ctx context.Context, conn net.Conn)
	// AllowsName reports whether a name is allowed on some port, and records a denial if not. AllowsTunnel
	// reports whether "host:port" may be sent plain HTTP. The broker's do not wait, and Serve judges each connection again.
	AllowsName, AllowsTunnel func(string) bool
	// Open says that some host is allowed. Otherwise the proxy only explains its refusals.
	Open bool
	// Loopback says that the worker's own loopback is among them, so that localhost can mean either side.
	Loopback bool
	// NeedsProxy says that the profile lists a host that can have no stand-in: an IP address, or localhost.
	NeedsProxy bool
	// Filtered says that package rules apply, so an installer must not seek elsewhere what a registry refuses.
	Filtered bool
	// Roots is PEM that jobs must trust beside the public roots, or nil.
	// PublicRoots stands in for those in a sandbox that has none.
	Roots, PublicRoots []byte
	// Registries holds, by ecosystem, what a Surveyor found.
	Registries map[string][]Registry
}

// A Registry is somewhere that an installer fetches from.
type Registry struct {
	URL string
	// Scope is set for one that serves only that npm scope, such as "@acme".
	Scope string
}

// A Surveyor is a Sandbox that can ask its installers where they fetch from.
// The worker asks only a new sandbox, in which no job has run or ever will.
type Surveyor interface {
	// Registries returns the main one first, or none if the installer is not one that it knows.
	Registries(ctx context.Context, ecosystem string) ([]Registry, error)
}
