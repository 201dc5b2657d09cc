package operator

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestExpiryWarnings(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	now := time.Now().Truncate(time.Second)
	key := func(life, left time.Duration) queue.Key {
		return queue.Key{KeyRecord: &wire.KeyRecord{Tenant: "t", Name: "a", Created: wire.InstantOf(now.Add(left - life)), Expires: wire.InstantOf(now.Add(left))}}
	}
	retired, halfRetired, lasting := key(90*day, 0), key(90*day, 80*day), queue.Key{KeyRecord: &wire.KeyRecord{Tenant: "t", Name: "a"}}
	retired.Retired, halfRetired.Retired = true, true
	for name, c := range map[string]struct {
		keys  []queue.Key
		lines int
		last  string
	}{
		"a key with no end":                {keys: []queue.Key{lasting}},
		"just over two weeks left":         {keys: []queue.Key{key(90*day, 14*day+time.Second)}},
		"two weeks left":                   {[]queue.Key{key(90*day, 14*day)}, 1, "of t/a expires at " + now.Add(14*day).UTC().Format(time.RFC3339)},
		"over a third of a short life":     {keys: []queue.Key{key(3*day, day+time.Second)}},
		"a third of a short life":          {[]queue.Key{key(3*day, day)}, 1, "expires at"},
		"a retired key":                    {keys: []queue.Key{retired}},
		"one that is half retired":         {[]queue.Key{halfRetired}, 1, "keys retire --key"},
		"an expired key":                   {[]queue.Key{key(day, 0)}, 1, "expired at"},
		"one that has been replaced":       {keys: []queue.Key{key(day, 0), lasting}},
		"one that expired long ago":        {keys: []queue.Key{key(day, -15*day)}},
		"more than a status has space for": {slices.Repeat([]queue.Key{key(day, time.Hour)}, 23), 21, "3 more keys"},
	} {
		got := expiryWarnings(c.keys, now)
		if len(got) != c.lines || c.lines > 0 && !strings.Contains(got[len(got)-1], c.last) {
			t.Errorf("%s: got %q, want %d lines that end with one about %q", name, got, c.lines, c.last)
		}
	}
}
