package egress

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

const minSecretBytes = 16

// A Broker holds one profile's rules. It is safe for concurrent use, and owns nothing to close.
type Broker struct {
	policy *policy
	dialer *dialer
	limits Limits

	credentials map[address.Host][]Credential
	history     secretHistory
	filtered    map[address.Host]bool
	filter      Filter
	secrets     [][]byte // by generation
	extraRoots  []byte
}

// New checks cfg and returns its broker. It does no I/O.
func New(cfg Config) (*Broker, error) {
	b := &Broker{filter: cfg.Filter, secrets: append([][]byte{cfg.Secret}, cfg.LaterSecrets...), extraRoots: certificatesIn(cfg.ExtraRoots)}
	if len(cfg.ExtraRoots) > 0 && b.extraRoots == nil {
		return nil, errors.New("the extra roots hold no PEM certificate")
	}
	var err error
	if b.limits, err = cfg.Limits.withDefaults(); err != nil {
		return nil, err
	}
	if b.policy, err = newPolicy(cfg); err != nil {
		return nil, err
	}
	if b.dialer, err = newDialer(cfg, b.limits.Dial, b.extraRoots); err != nil {
		return nil, err
	}
	if b.credentials, err = credentialsByHost(cfg.Credentials); err != nil {
		return nil, err
	}
	for host := range b.credentials {
		delete(b.policy.downloadOnly, host)
	}
	if b.filtered, err = filteredHosts(cfg.Filter); err != nil {
		return nil, err
	}
	if b.inspectsAny() && slices.ContainsFunc(b.secrets, func(secret []byte) bool { return len(secret) < minSecretBytes }) {
		return nil, fmt.Errorf("credentials, package rules and download-only hosts need a fleet secret of at least %d bytes", minSecretBytes)
	}
	return b, nil
}

// GitHubHosts returns the hosts that clones and downloads from GitHub use. Its API is not among them.
func GitHubHosts() []string {
	return []string{
		"github.com",
		"codeload.github.com",
		"raw.githubusercontent.com",
		"media.githubusercontent.com",
		"objects.githubusercontent.com",
		"release-assets.githubusercontent.com",
		"github-cloud.githubusercontent.com",
	}
}

// NeedsProxy reports whether an allowed host is one that the sandbox's resolver is never asked about: an IP address, or localhost.
func (b *Broker) NeedsProxy() bool {
	for host := range b.policy.exact {
		if _, literal := host.IP(); literal || host.Name == "localhost" {
			return true
		}
	}
	return false
}

func (b *Broker) inspectsAny() bool {
	return len(b.filtered)+len(b.credentials)+len(b.policy.downloadOnly) > 0
}

func filteredHosts(filter Filter) (map[address.Host]bool, error) {
	hosts := map[address.Host]bool{}
	if filter == nil {
		return hosts, nil
	}
	for _, text := range filter.Hosts() {
		host, err := address.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("registry host %q: %w", text, err)
		}
		hosts[host] = true
	}
	return hosts, nil
}

func (l Limits) withDefaults() (Limits, error) {
	if min(l.Connections, l.HeaderBytes) < 0 || l.BodyBytes < 0 || min(l.Handshake, l.Dial, l.Idle) < 0 {
		return Limits{}, errors.New("an egress limit is negative")
	}
	return Limits{
		Connections: cmp.Or(l.Connections, 256),
		HeaderBytes: cmp.Or(l.HeaderBytes, 64<<10),
		BodyBytes:   cmp.Or(l.BodyBytes, 8<<30),
		Handshake:   cmp.Or(l.Handshake, 10*time.Second),
		Dial:        cmp.Or(l.Dial, 15*time.Second),
		Idle:        cmp.Or(l.Idle, 10*time.Minute),
	}, nil
}
