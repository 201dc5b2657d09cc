package egress

import "github.com/sandyard-project/sandyard/internal/worker/egress/address"

// checkOtherPort refuses a tunnel that would lead round the rules which its name has on another port.
// Port 80 is the same site without TLS. Any other port is the operator's to list, as for ssh.
func (b *Broker) checkOtherPort(p permit) error {
	if b.filtered[p.host] || b.credentials[p.host] != nil {
		return nil // inspected, and so over HTTPS
	}
	plain := p.host.Port == address.HTTP
	hasRules := b.hasPackageRules(p.host.Name)
	switch {
	case plain && (hasRules || hasName(b.credentials, p.host.Name)):
		return deny(p.host, ruleHTTPSOnly, "this host has a credential or package rules, so it takes no plain HTTP; use an https:// URL")
	case plain && hasName(b.policy.downloadOnly, p.host.Name) && b.policy.exact[p.host] == "":
		return deny(p.host, ruleHTTPSOnly, "this host is allowed for downloads only, so it takes no plain HTTP; use an https:// URL")
	case hasRules && !p.listed:
		return deny(p.host, rulePackages, "this host is a registry under package rules, so its other ports must be listed in network_allow")
	}
	return nil
}

// hasPackageRules reports whether a name is, on any port, a registry that is filtered, or withheld because it cannot be.
func (b *Broker) hasPackageRules(name string) bool {
	return hasName(b.filtered, name) || hasName(b.policy.withheld, name)
}

// overHTTPS returns the host whose rules hold for port 80 of its name, or else host itself.
func overHTTPS(host address.Host) address.Host {
	if host.Port == address.HTTP {
		host.Port = address.HTTPS
	}
	return host
}

func hasName[V any](hosts map[address.Host]V, name string) bool {
	for host := range hosts {
		if host.Name == name {
			return true
		}
	}
	return false
}
