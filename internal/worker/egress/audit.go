package egress

import (
	"context"
	"math"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// A burst holds a large install, with a record for each package.
const (
	auditBurst    = 5000
	auditInterval = 10 * time.Millisecond
)

// An audit writes one scope's records. None holds a path, a query or a header.
// It drops none: a scope that causes too many is made to wait, in pace.
type audit struct {
	log zerolog.Logger
	// budget is charged for each record after the fact, and so can fall below zero.
	budget *rate.Limiter
}

// traffic counts bytes as the sandbox sees them, after the CONNECT exchange.
type traffic struct{ sent, received int64 }

func (a *audit) allowed(p permit, lane string, moved traffic) {
	describe(a.begin(zerolog.InfoLevel), "allow", p.host, p.rule, moved).
		Str("lane", lane).Msg("egress allowed")
}

func (a *audit) unreachable(p permit, err error) {
	describe(a.begin(zerolog.InfoLevel), "unreachable", p.host, p.rule, traffic{}).
		Str("reason", err.Error()).Msg("egress failed")
}

func (a *audit) denied(d *denial, moved traffic) {
	describe(a.begin(zerolog.WarnLevel), "deny", d.host, d.rule, moved).
		Str("reason", printable(d.reason)).Msg("egress denied")
}

func (a *audit) masked(host address.Host) {
	a.begin(zerolog.WarnLevel).Str("event", "secret_masked").Str("host", host.Name).Uint16("port", host.Port).Msg("an origin echoed a secret")
}

func (a *audit) pkg(p Package) {
	level, decision := zerolog.InfoLevel, "allow"
	if p.Denied != "" {
		level, decision = zerolog.WarnLevel, "deny"
	}
	e := a.begin(level).Str("event", "package").Str("decision", decision)
	for _, field := range [][2]string{
		{"host", p.Host}, {"ecosystem", p.Ecosystem}, {"name", p.Name}, {"version", p.Version}, {"file", p.File}, {"rule", p.Denied},
	} {
		if field[1] != "" {
			e.Str(field[0], printable(field[1]))
		}
	}
	e.Msg("package requested")
}

// begin starts a record, and charges it to the scope.
func (a *audit) begin(level zerolog.Level) *zerolog.Event {
	a.budget.Reserve()
	return a.log.WithLevel(level) //nolint:zerologlint // the caller sends it
}

// pace comes before a decision. It holds a scope to auditBurst records at once,
// and then to one each auditInterval. It fails only if ctx ends while it waits.
func (a *audit) pace(ctx context.Context) error {
	for left := a.budget.Tokens(); left < 0; left = a.budget.Tokens() {
		select {
		case <-time.After(time.Duration(math.Ceil(-left)) * auditInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func describe(e *zerolog.Event, decision string, host address.Host, rule string, moved traffic) *zerolog.Event {
	return e.Str("event", "egress").Str("decision", decision).
		Str("host", host.Name).Uint16("port", host.Port).Str("rule", rule).
		Int64("bytes_sent", moved.sent).Int64("bytes_received", moved.received)
}
