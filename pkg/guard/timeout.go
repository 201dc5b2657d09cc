package guard

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// effectiveTimeout returns how long p lets r run: the background or install
// timeout where that applies and is set, and otherwise p's own. Zero means no bound.
func effectiveTimeout(p wire.Policy, r *wire.ExecutionRequest) time.Duration {
	switch {
	case r.Op.MovesSnapshot(): // no program of the agent's runs, and the time depends on the size of the tree
		return max(p.Timeout.Duration(), wire.SnapshotTimeout)
	case r.LongRunning() && p.BackgroundTimeout > 0:
		return p.BackgroundTimeout.Duration()
	case r.Op == wire.OpInstall && p.PackageInstall != nil && p.PackageInstall.Timeout > 0:
		return p.PackageInstall.Timeout.Duration()
	}
	return p.Timeout.Duration()
}

// shorter returns the lesser of two timeouts, of which zero is the longest.
func shorter(a, b time.Duration) time.Duration {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}
