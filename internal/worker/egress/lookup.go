package egress

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

const ruleStandIn = "stand_in"

// A scope's refused lookups are audited up to this rate, and beyond it only counted.
const (
	lookupBurst    = 100
	lookupInterval = time.Second
)

// refusedLookups keeps a flood of names out of the audit. A lookup costs a job
// next to nothing, and cannot be made to wait as a connection is: its client would ask again.
type refusedLookups struct {
	budget    *rate.Limiter
	unaudited atomic.Int64
}

// AllowsName reports whether the sandbox may reach a name on some port, and records a denial if not.
// It looks nothing up, and never waits. It gives no leave: each connection is judged again.
func (s *Scope) AllowsName(name string) bool {
	err := s.decideName(name)
	d, denied := errors.AsType[*denial](err)
	if !denied {
		return true
	}
	if s.lookups.budget.Allow() {
		s.auditLookupCount()
		s.record(permit{}, d, traffic{})
	} else {
		s.lookups.unaudited.Add(1)
		s.jobs.notify(noticeOf(d))
	}
	return false
}

// AllowsTunnel reports whether a CONNECT to "host:port" would get a tunnel, as far as names tell. It records nothing.
func (s *Scope) AllowsTunnel(target string) bool {
	host, err := address.Parse(target)
	if err != nil {
		return false
	}
	p, err := s.decide(host)
	return err == nil && !s.inspects(p)
}

// decideName tries the name on each port that an entry gives it, and on that of HTTPS.
func (s *Scope) decideName(name string) error {
	host, err := address.Parse(name + ":443")
	if err != nil {
		return deny(address.Host{}, ruleMalformed, "the name that was looked up is not an ASCII host name")
	}
	if _, literal := host.IP(); literal {
		return deny(address.Host{Name: host.Name}, ruleStandIn, "the sandbox's resolver did not give out this address, so connect by name")
	}
	ports := s.broker.policy.portsOf(host.Name)
	if own, narrowed := s.ownList(); narrowed {
		ports = append(ports, own.portsOf(host.Name)...)
	}
	var first *denial
	for _, host.Port = range append(ports, address.HTTPS) {
		_, err := s.decide(host)
		d, denied := errors.AsType[*denial](err)
		if !denied {
			return nil
		}
		if first == nil {
			first = d
		}
	}
	first.host.Port = 0
	return first
}

func (s *Scope) auditLookupCount() {
	if n := s.lookups.unaudited.Swap(0); n > 0 {
		s.audit.log.Warn().Str("event", "egress_lookups").Int64("refused", n).Msg("further lookups were refused, too many to record each")
	}
}
