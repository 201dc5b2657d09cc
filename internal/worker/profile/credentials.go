package profile

import (
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// sessionCredentials returns the names that a session can set. With no way out it can set none.
func (p *Profile) sessionCredentials() (names []string) {
	for _, c := range p.Config.Policy.Credentials {
		if c.From == egress.FromSession && p.Config.Policy.NetworkEgress != egress.Deny {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// CredentialHosts returns the hosts that get a session's credential of this name.
func (p *Profile) CredentialHosts(name string) (hosts []string) {
	for _, c := range p.Config.Policy.Credentials {
		if c.From == egress.FromSession && c.Name == name {
			hosts = append(hosts, c.Host)
		}
	}
	return hosts
}

// OpeningKeys returns the key of each of the worker's secrets, the newest first. The caller must not change the slice.
func (s *Set) OpeningKeys() []wire.OpeningKey { return s.openingKeys }

// SecretGeneration returns that of the worker's newest secret.
func (s *Set) SecretGeneration() int { return len(s.openingKeys) - 1 }

func openingKeysOf(secrets [][]byte) (keys []wire.OpeningKey) {
	for _, secret := range slices.Backward(secrets) {
		keys = append(keys, wire.DeriveOpeningKey(secret))
	}
	return keys
}
