package egress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// A policy judges hosts by name alone, so a refused one never reaches a DNS server.
type policy struct {
	mode Mode
	// The values are rules. A wildcard is kept under what follows its "*.".
	exact, wildcards map[address.Host]string
	// The values are reasons.
	withheld     map[address.Host]string
	downloadOnly map[address.Host]bool
}

// A permit is the policy's leave to reach a host.
type permit struct {
	host   address.Host
	rule   string
	listed bool // by an entry of the allowlist, not by the mode alone
	// downloadOnly says that the entry gives no leave to upload.
	downloadOnly bool
}

func newPolicy(cfg Config) (*policy, error) {
	p := &policy{
		mode:         cfg.Mode,
		exact:        map[address.Host]string{},
		wildcards:    map[address.Host]string{},
		withheld:     map[address.Host]string{},
		downloadOnly: map[address.Host]bool{},
	}
	for _, entry := range cfg.Allow {
		text, wild := strings.CutPrefix(entry.Host, "*.")
		host, err := address.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("allowed host %q: %w", entry.Host, err)
		}
		table := p.exact
		if wild {
			if _, literal := host.IP(); literal {
				return nil, fmt.Errorf("allowed host %q: a wildcard needs a name, not an address", entry.Host)
			}
			table = p.wildcards
		}
		if !wild && !entry.DownloadOnly && p.downloadOnly[host] {
			delete(p.downloadOnly, host)
			delete(table, host)
		}
		if table[host] != "" {
			continue
		}
		table[host] = cmp.Or(entry.Rule, entry.Host)
		if entry.DownloadOnly && cfg.Mode == Allowlist {
			p.downloadOnly[host] = true
		}
	}
	for text, reason := range cfg.Withheld {
		host, err := address.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("withheld host %q: %w", text, err)
		}
		p.withheld[host] = cmp.Or(reason, "this profile withholds it")
	}
	return p, nil
}

// decide returns a permit, or a *denial.
func (p *policy) decide(host address.Host) (permit, error) {
	if reason, ok := p.withheld[host]; ok {
		return permit{}, deny(host, ruleWithheld, reason)
	}
	if p.mode != Allowlist && p.mode != AllowAny {
		return permit{}, deny(host, ruleMode, "this profile has no network access")
	}
	if rule, ok := p.entryFor(host); ok {
		return permit{host: host, rule: rule, listed: true, downloadOnly: p.downloadOnly[host]}, nil
	}
	if p.mode == AllowAny {
		return permit{host: host, rule: ruleMode}, nil
	}
	return permit{}, deny(host, ruleAllowlist, "it is not on this profile's list of allowed hosts")
}

// portsOf returns the ports on which an entry covers a name, in order.
func (p *policy) portsOf(name string) (ports []uint16) {
	for host := range p.exact {
		if host.Name == name {
			ports = append(ports, host.Port)
		}
	}
	for host := range p.wildcards {
		if strings.HasSuffix(name, "."+host.Name) {
			ports = append(ports, host.Port)
		}
	}
	slices.Sort(ports)
	return ports
}

// entryFor returns the rule of the most specific entry that covers host.
func (p *policy) entryFor(host address.Host) (rule string, ok bool) {
	rule, ok = p.exact[host]
	for !ok && strings.Contains(host.Name, ".") {
		_, host.Name, _ = strings.Cut(host.Name, ".")
		rule, ok = p.wildcards[host]
	}
	return rule, ok
}
