// Package egress is the broker: a sandbox's one way out.
//
// The guest passes each connection that is made to its proxy port down the
// stream, and a Scope serves it. The stream is the scope, so there is no token
// to steal. All that arrives is hostile. docs/egress.md has the rules.
package egress

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"time"
)

// A Mode says which hosts a profile's sandboxes may reach. The zero Mode denies.
type Mode string

// The modes, as network_egress spells them.
const (
	Deny      Mode = "deny"
	Allowlist Mode = "allowlist" // those in Config.Allow
	AllowAny  Mode = "allow"     // any public one
)

// Config describes one profile's broker. A host is a name or an IP address,
// with ":port" unless that is 443.
type Config struct {
	Mode Mode
	// Allow holds exact hosts and "*." wildcards.
	Allow []Allowed
	// Withheld hosts are refused in any mode, each for the reason given.
	Withheld map[string]string
	// AllowPrivate lists the private and loopback ranges that an allowed name may resolve to.
	AllowPrivate []netip.Prefix

	// The hosts of Credentials and of Filter are inspected, as are those that are only for downloads. All others are tunnelled.
	Credentials []Credential
	Filter      Filter
	// Secret is the fleet's, from which each scope's CA is derived.
	Secret []byte
	// LaterSecrets are the generations after it: see Scope.UseSecret.
	LaterSecrets [][]byte

	// UpstreamProxy, if set, carries every outer connection.
	UpstreamProxy *url.URL
	// ExtraRoots is PEM, trusted for origins beside the system's roots.
	ExtraRoots []byte

	Limits Limits
	// Resolve and Dial replace the system's, in tests.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// Allowed is one entry of an allowlist.
type Allowed struct {
	Host string
	// Rule is what the operator wrote, such as "registries". Empty means Host.
	Rule string
	// DownloadOnly refuses uploads to an exact host. It yields to another entry
	// for that exact host, to a credential for it, and to the mode AllowAny.
	DownloadOnly bool
}

// A Credential is a secret that the broker adds on the outer leg. It has either
// Header or BasicUser, and one of ValueFile, ValueEnv and From.
type Credential struct {
	// Name is what a session sets it by. Several can share one.
	Name      string `yaml:"name,omitzero"`
	Host      string `yaml:"host"`
	Header    string `yaml:"header,omitzero"`
	BasicUser string `yaml:"basic_user,omitzero"`
	ValueFile string `yaml:"value_file,omitzero"`
	ValueEnv  string `yaml:"value_env,omitzero"`
	// From is empty, or FromSession.
	From string `yaml:"from,omitzero"`
	// Paths holds prefixes. Nil means all.
	Paths []string `yaml:"paths,omitzero"`
	// WhenIdle lets it be used while no job of the scope runs.
	WhenIdle bool `yaml:"when_idle"`
}

// Limits are the ceilings of one scope. Zero means the default.
type Limits struct {
	Connections int
	HeaderBytes int
	// BodyBytes caps each inspected request's body, and each response's.
	BodyBytes             int64
	Handshake, Dial, Idle time.Duration
}
