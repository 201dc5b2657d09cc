package egress

import (
	"slices"
	"sync"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

// maxEarlierSecrets is for each host. Each one adds to the cost of searching a reply.
const maxEarlierSecrets = 4

// A secretHistory remembers secrets that have been rotated. An origin can still
// echo one, from a log or a stored request, and may still accept it.
type secretHistory struct {
	mu     sync.Mutex
	byHost map[address.Host][]mask.Secret // the latest first
}

// withEarlier notes a host's current secrets, and returns them with those that it had before.
// It forgets a short one, or replacing that would not stop it from breaking off ordinary data.
func (h *secretHistory) withEarlier(host address.Host, current []mask.Secret) []mask.Secret {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := slices.Clone(current)
	for _, secret := range h.byHost[host] {
		if len(all) < len(current)+maxEarlierSecrets && !secret.Short() && !slices.Contains(all, secret) {
			all = append(all, secret)
		}
	}
	if h.byHost == nil {
		h.byHost = map[address.Host][]mask.Secret{}
	}
	h.byHost[host] = all
	return all
}
