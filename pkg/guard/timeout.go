package guard

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// EffectiveTimeout returns how long p lets an operation run: the install timeout
// for an install, where that is set, and otherwise p's own. Zero means no bound.
func EffectiveTimeout(p wire.Policy, op wire.Op) time.Duration {
	if op == wire.OpInstall && p.PackageInstall != nil && p.PackageInstall.Timeout > 0 {
		return p.PackageInstall.Timeout.Duration()
	}
	return p.Timeout.Duration()
}

func timeoutFor(p wire.Policy, r *wire.ExecutionRequest) time.Duration {
	if r.Lasting() && p.BackgroundTimeout > 0 {
		return p.BackgroundTimeout.Duration()
	}
	return EffectiveTimeout(p, r.Op)
}

// LongestTimeout returns the longest that p lets a job hold its session's turn.
func LongestTimeout(p wire.Policy) time.Duration {
	return max(EffectiveTimeout(p, wire.OpRun), EffectiveTimeout(p, wire.OpInstall))
}

// shorter returns the lesser of two timeouts, of which zero is the longest.
func shorter(a, b time.Duration) time.Duration {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}
