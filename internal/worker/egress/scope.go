package egress

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/authority"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ScopeOptions describe one sandbox to a broker. The functions may be nil.
type ScopeOptions struct {
	// Digest is the session's scope, from which its CA is derived.
	Digest wire.Digest
	// Log gets the audit records.
	Log zerolog.Logger
	// OnDenial hears of each denial.
	OnDenial func(why string)
	// Narrowed is asked for each connection whether the scope is confined to some hosts.
	Narrowed func() (hosts []string, narrowed bool)
	// LacksAuthority is asked whether the sandbox may have processes that were started without the
	// scope's CA. Its download-only hosts are then tunnelled, unless they are filtered, so that those keep working.
	LacksAuthority func() bool
	// SessionCredentials is required if the broker has a credential that comes from the session.
	SessionCredentials SessionCredentials
}

// A Scope is one sandbox's share of the broker. It has a CA, connections and
// ceilings of its own, and is safe for concurrent use.
type Scope struct {
	ScopeOptions

	broker  *Broker
	audit   audit
	jobs    jobs
	lookups refusedLookups
	open    atomic.Int64 // connections being served
	// history is of the session's own secrets. In the broker's, another session could try guesses against them.
	history secretHistory
	// generation picks one of authorities.
	generation atomic.Int64
	// heldQueries has a token for each body that download has in memory.
	heldQueries chan struct{}

	// The inspected lane is built when it is first needed.
	authorities []func() (*authority.Authority, error)
	outer       func() *outer
	filtered    func() http.RoundTripper
}

// Scope returns the broker for one sandbox. It starts nothing and derives no key.
func (b *Broker) Scope(o ScopeOptions) *Scope {
	s := &Scope{ScopeOptions: o, broker: b, audit: audit{o.Log, rate.NewLimiter(rate.Every(auditInterval), auditBurst)}, heldQueries: make(chan struct{}, maxHeldQueries)}
	s.lookups.budget = rate.NewLimiter(rate.Every(lookupInterval), lookupBurst)
	for _, secret := range b.secrets {
		s.authorities = append(s.authorities, sync.OnceValues(func() (*authority.Authority, error) { return authority.Derive(secret, o.Digest) }))
	}
	s.UseSecret(len(b.secrets) - 1)
	s.outer = sync.OnceValue(func() *outer { return newOuter(s) })
	s.filtered = sync.OnceValue(func() http.RoundTripper {
		return b.filter.Wrap(s.outer(), func(p Package) { recordPackage(s, p) })
	})
	return s
}

// UseSecret takes the scope's CA from one generation of the workers' secret, or from the newest if the broker lacks that.
// A scope begins with the newest.
func (s *Scope) UseSecret(generation int) {
	s.generation.Store(int64(max(0, min(generation, len(s.authorities)-1))))
}

func (s *Scope) authority() (*authority.Authority, error) {
	return s.authorities[s.generation.Load()]()
}

// Roots returns the PEM that the sandbox must trust beside the public roots: the
// scope's CA if any host is inspected, and Config.ExtraRoots. It is nil if there
// is neither, and the same on every worker that has the same configuration.
func (s *Scope) Roots() []byte {
	var roots []byte
	if s.broker.inspectsAny() {
		if ca, err := s.authority(); err != nil {
			s.audit.log.Error().Err(err).Msg("inspected hosts will be unreachable")
		} else {
			roots = ca.PEM()
		}
	}
	return append(roots, s.broker.extraRoots...)
}

// BeginJob makes the scope's credentials usable until end is called. end returns
// the denials and maskings in between, whichever process caused them. Jobs may overlap.
func (s *Scope) BeginJob() (end func() []wire.Notice) {
	j := s.jobs.begin()
	return func() []wire.Notice { return s.jobs.end(j) }
}

// Close frees idle outer connections. Connections being served end with their contexts.
func (s *Scope) Close() {
	s.auditLookupCount()
	if s.broker.inspectsAny() {
		s.outer().transport.CloseIdleConnections()
	}
}

// record audits err, and tells the running jobs if it is a denial. It comes
// before the client hears anything, or the job could end first.
func (s *Scope) record(p permit, err error, moved traffic) {
	if d, ok := errors.AsType[*denial](err); ok {
		s.tell(d)
		s.audit.denied(d, moved)
		return
	}
	if notice, ok := faultNotice(p.host, err); ok {
		s.jobs.notify(notice)
	}
	s.audit.unreachable(p, err)
}

// recordMasking says that a reply was changed. Like record, it comes before the client has the change.
func (s *Scope) recordMasking(host address.Host) {
	s.jobs.notifyMasked("A reply from " + host.String() + " held the secret of its credential, which was replaced by asterisks. " +
		"What the sandbox received differs there from what the origin sent.")
	s.audit.masked(host)
}

func noticeOf(d *denial) wire.Notice {
	return wire.Notice{Code: wire.NoticeEgressDenied, Message: d.Error()}
}

func (s *Scope) tell(d *denial) {
	s.jobs.notify(noticeOf(d))
	if s.OnDenial != nil {
		s.OnDenial(d.Error())
	}
}
