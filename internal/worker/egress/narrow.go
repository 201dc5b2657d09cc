package egress

import "github.com/sandyard-project/sandyard/internal/worker/egress/address"

const ruleTerms = "terms"

func allowlistOf(hosts []string) (*policy, error) {
	c := Config{Mode: Allowlist}
	for _, host := range hosts {
		c.Allow = append(c.Allow, Allowed{Host: host})
	}
	return newPolicy(c)
}

// CheckHosts checks the form of what ScopeOptions.Narrowed is to return.
func CheckHosts(hosts []string) error {
	_, err := allowlistOf(hosts)
	return err
}

// decide applies the scope's own list on top of the broker's policy.
func (s *Scope) decide(host address.Host) (permit, error) {
	p, err := s.broker.policy.decide(host)
	if err != nil || s.Narrowed == nil {
		return p, err
	}
	if hosts, narrowed := s.Narrowed(); narrowed {
		own, err := allowlistOf(hosts)
		if err == nil {
			_, err = own.decide(host)
		}
		if err != nil {
			return permit{}, deny(host, ruleTerms, "it is not among the hosts that this sandbox was made with")
		}
	}
	return p, nil
}
