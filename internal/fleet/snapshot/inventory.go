package snapshot

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// An inventory is all of a tenant's rows at one instant, each verified afresh. Its maps go by key.
type inventory struct {
	records   map[string]row[Record]
	pointers  map[string]row[pointer]
	locations map[string]row[location]
	// refused has the keys of the records that did not verify, and of the rows of a kind that this build does not know.
	refused []string
	// blank says that there is no row, not even a deleted one.
	blank bool
}

func takeInventory(ctx context.Context, x index, tenant string) (*inventory, error) {
	latest := map[string]queue.Row{}
	if err := x.Scan(ctx, tenant, 0, func(stored queue.Row) { latest[stored.Key] = stored }); err != nil {
		return nil, err
	}
	all := &inventory{
		records: map[string]row[Record]{}, pointers: map[string]row[pointer]{}, locations: map[string]row[location]{}, blank: len(latest) == 0,
	}
	for _, key := range slices.Sorted(maps.Keys(latest)) {
		stored := latest[key]
		if stored.Data == nil && !stored.Refused {
			continue
		}
		switch kind, _, _ := strings.Cut(key, "."); kind {
		case kindName:
			all.pointers[key] = decode[pointer](tenant, stored)
		case kindBlob:
			all.locations[key] = decode[location](tenant, stored)
		default:
			if r := decode[Record](tenant, stored); kind == kindRecord && r.value != nil {
				all.records[key] = r
			} else {
				all.refused = append(all.refused, key)
			}
		}
	}
	return all, nil
}
