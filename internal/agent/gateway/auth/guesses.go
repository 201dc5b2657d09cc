package auth

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// An address may send guessBurst wrong keys, and then one each guessEvery.
	guessBurst, guessEvery = 20, time.Second
	// unguessableBytes is the length from which a key works whatever else has come from its sender's address.
	unguessableBytes = 32
)

var errGuessing = wire.Errorf(wire.CodeQuotaExceeded,
	"too many wrong keys have come from this address, so it gets one try a second; a right key of %d characters or more always works", unguessableBytes)

// guesses counts wrong keys by their sender's address. Addresses share its slots, so that it never grows.
type guesses struct {
	seed maphash.Seed

	mu sync.Mutex
	// forgiven is when each slot will have its whole burst again.
	forgiven [1 << 14]time.Time
}

// allow reports whether the sender may learn if its key is right, and if so counts a wrong one.
func (g *guesses) allow(remote string, right bool) bool {
	sender, _ := netip.ParseAddrPort(remote) // all that have no address share one slot
	address := sender.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64)) // one IPv6 host has a whole /64
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	forgiven := &g.forgiven[maphash.Comparable(g.seed, network)%uint64(len(g.forgiven))]
	owed := max(forgiven.Sub(now), 0) + guessEvery
	if owed > guessBurst*guessEvery {
		return false
	}
	if !right {
		*forgiven = now.Add(owed)
	}
	return true
}
