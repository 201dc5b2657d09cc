package egress

import (
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/egress/address"
)

// A burst holds a large install, with a record for each package.
const (
	auditBurst    = 5000
	auditInterval = 50 * time.Millisecond
)

// An audit writes one scope's records. None holds a path, a query or a header.
type audit struct {
	log zerolog.Logger
	// Each kind has its own allowance, so that a flood of one hides none of another.
	connections, denials, packages allowance
}

// traffic counts bytes as the sandbox sees them, after the CONNECT exchange.
type traffic struct{ sent, received int64 }

func (a *audit) allowed(p permit, lane string, moved traffic) {
	describe(a.admit(&a.connections, zerolog.InfoLevel), "allow", p.host, p.rule, moved).
		Str("lane", lane).Msg("egress allowed")
}

func (a *audit) unreachable(p permit, err error) {
	describe(a.admit(&a.connections, zerolog.InfoLevel), "unreachable", p.host, p.rule, traffic{}).
		Str("reason", err.Error()).Msg("egress failed")
}

func (a *audit) denied(d *denial, moved traffic) {
	describe(a.admit(&a.denials, zerolog.WarnLevel), "deny", d.host, d.rule, moved).
		Str("reason", printable(d.reason)).Msg("egress denied")
}

func (a *audit) pkg(p Package) {
	from, level, decision := &a.packages, zerolog.InfoLevel, "allow"
	if p.Denied != "" {
		from, level, decision = &a.denials, zerolog.WarnLevel, "deny"
	}
	e := a.admit(from, level).Str("event", "package").Str("decision", decision)
	for _, field := range [][2]string{
		{"host", p.Host}, {"ecosystem", p.Ecosystem}, {"name", p.Name}, {"version", p.Version}, {"file", p.File}, {"rule", p.Denied},
	} {
		if field[1] != "" {
			e.Str(field[0], printable(field[1]))
		}
	}
	e.Msg("package requested")
}

// flush accounts for the records that were left out and that no later one has counted.
func (a *audit) flush() {
	if n := a.connections.settle() + a.denials.settle() + a.packages.settle(); n > 0 {
		a.log.Warn().Str("event", "egress").Int("omitted", n).Msg("egress records omitted")
	}
}

// admit starts a record. Past the allowance it returns nil, on which zerolog does nothing.
func (a *audit) admit(from *allowance, level zerolog.Level) *zerolog.Event {
	if !from.take(time.Now()) {
		return nil
	}
	e := a.log.WithLevel(level)
	if n := from.settle(); n > 0 {
		e.Int("omitted", n)
	}
	return e
}

func describe(e *zerolog.Event, decision string, host address.Host, rule string, moved traffic) *zerolog.Event {
	return e.Str("event", "egress").Str("decision", decision).
		Str("host", host.Name).Uint16("port", host.Port).Str("rule", rule).
		Int64("bytes_sent", moved.sent).Int64("bytes_received", moved.received)
}

// An allowance admits auditBurst records at once, and then one each auditInterval.
type allowance struct {
	mu      sync.Mutex
	repaid  time.Time // when the whole burst is available again
	omitted int
}

func (a *allowance) take(now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.repaid.Before(now) {
		a.repaid = now
	}
	if a.repaid.Sub(now) >= auditBurst*auditInterval {
		a.omitted++
		return false
	}
	a.repaid = a.repaid.Add(auditInterval)
	return true
}

// settle returns how many were refused since it was last called.
func (a *allowance) settle() (omitted int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	omitted, a.omitted = a.omitted, 0
	return omitted
}
