package authority

import (
	"strconv"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// SafeGeneration returns the lowest generation of the workers' secret that none of the revoked keys knew.
// Each generation takes a revoked key, so one beyond the number of keys was made up, as by a thief with an operator's key.
func SafeGeneration(members []queue.Key) (generation int) {
	for _, m := range members {
		if m.Role == wire.RoleWorker && m.Revoked && m.Ended != BeforeAll && m.SecretGeneration <= len(members) {
			generation = max(generation, m.SecretGeneration+1)
		}
	}
	return generation
}

// laterSecrets returns the workers' secrets from generation 1 on. Each derives from the root, so none gives the next away.
func (a *Authority) laterSecrets(generation int) (secrets [][]byte) {
	for i := range generation {
		secrets = append(secrets, a.secret.derive("workers/"+strconv.Itoa(i+1)))
	}
	return secrets
}
