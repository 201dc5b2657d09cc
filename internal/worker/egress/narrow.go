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

// ownList returns the scope's own list, if it has one. One that cannot be read allows nothing.
func (s *Scope) ownList() (own *policy, narrowed bool) {
	if s.Narrowed == nil {
		return nil, false
	}
	hosts, narrowed := s.Narrowed()
	if !narrowed {
		return nil, false
	}
	own, err := allowlistOf(hosts)
	if err != nil {
		return new(policy), true
	}
	return own, true
}

// decide applies the scope's own list on top of the broker's policy.
func (s *Scope) decide(host address.Host) (permit, error) {
	p, err := s.broker.policy.decide(host)
	if err != nil {
		return p, err
	}
	if own, narrowed := s.ownList(); narrowed {
		if _, err := own.decide(host); err != nil {
			return permit{}, deny(host, ruleTerms, "it is not among the hosts that this sandbox was made with")
		}
	}
	if err := s.broker.checkOtherPort(p); err != nil {
		return permit{}, err
	}
	return p, nil
}
