package operator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

const (
	// warnWithin is how long before its end a key is named at most, and how long after it.
	warnWithin = 14 * 24 * time.Hour
	// maxExpiryWarnings bounds the lines of a status.
	maxExpiryWarnings = 20
)

// expiryWarnings names the keys that are in the last third of their life, the next to end first, and those that have left their agent with none.
// Before them come those whose retirement was left half done, which may still work.
func expiryWarnings(keys []queue.Key, now time.Time) []string {
	warnings := []string{}
	for _, k := range keys {
		if k.Retired && !k.Revoked && !k.ExpiredAt(now) {
			warnings = append(warnings, fmt.Sprintf("the key %.16s of %s/%s is not retired in full; `yardctl keys retire --key %.16[1]s` completes that", k.Key, k.Tenant, k.Name))
		}
	}
	keys = slices.DeleteFunc(slices.Clone(keys), func(k queue.Key) bool { return k.TakenBack() })
	slices.SortStableFunc(keys, func(a, b queue.Key) int { return cmp.Compare(a.Expires, b.Expires) })
	works := map[Whose]bool{}
	for _, k := range keys {
		if !k.ExpiredAt(now) {
			works[Whose{k.Tenant, k.Name}] = true
		}
	}
	var soon, over []string
	for _, k := range keys {
		end := k.Expires.Time()
		line := func(verb string) string {
			return fmt.Sprintf("the key %.16s of %s/%s %s at %s; `yardctl keys rotate --key %.16[1]s --out FILE` replaces it", k.Key, k.Tenant, k.Name, verb, end.UTC().Format(time.RFC3339))
		}
		switch {
		case k.Expires == 0:
		case !k.ExpiredAt(now) && end.Sub(now) <= min(warnWithin, k.Life()/3):
			soon = append(soon, line("expires"))
		case k.ExpiredAt(now) && now.Sub(end) <= warnWithin && !works[Whose{k.Tenant, k.Name}]:
			over = append(over, line("expired"))
		}
	}
	warnings = append(append(warnings, soon...), over...)
	if more := len(warnings) - maxExpiryWarnings; more > 0 {
		return append(warnings[:maxExpiryWarnings], fmt.Sprintf("%d more keys expire soon, or have expired; `yardctl keys list` shows them", more))
	}
	return warnings
}
