package operator

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// checkStranded counts the sessions whose files no request can reach. Those of a node that is down are another problem.
func (s *Status) checkStranded(records map[queue.Place]queue.Record, live []queue.Worker) {
	var adverts []*wire.Advert
	up := map[string]bool{"": len(live) > 0} // a sandbox that names no node needs any
	for _, w := range live {
		adverts, up[w.Node] = append(adverts, w.Advert), true
	}
	counts := map[string]int{}
	for _, r := range records {
		if box := r.Sandbox; box.Stranded(adverts) && up[box.Node] {
			counts[fmt.Sprintf("%q (type: %s, scope: %s)", box.Profile, box.Provider(), box.Mode)]++
			s.Stranded++
		}
	}
	for _, profile := range slices.Sorted(maps.Keys(counts)) {
		sessions := fmt.Sprintf("%d sessions keep their", counts[profile])
		if counts[profile] == 1 {
			sessions = "1 session keeps its"
		}
		s.problem("%s files under the profile %s, which no worker serves; configure it as it was, or see `yardctl sessions` to list and destroy what it has",
			sessions, profile)
	}
}
