package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The oldest NATS server that will do.
const oldestMajor, oldestMinor = 2, 15

// fitnessEvery is how often a worker looks for a server that has been restarted as another version or with other settings.
const fitnessEvery = 10 * time.Second

// unfit says why a server cannot keep a fleet's promises, or nothing if it can.
func unfit(server, version string, syncsAlways bool) string {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // what cannot be read counts as too old
	switch {
	case major < oldestMajor, major == oldestMajor && minor < oldestMinor:
		return fmt.Sprintf("the NATS server %s is version %s, and Sandyard needs %d.%d or later; upgrade it", server, version, oldestMajor, oldestMinor)
	case !syncsAlways:
		return fmt.Sprintf("the NATS server %s lacks `sync_interval: always`, so a crash could run a request twice; "+
			"put that in the jetstream block of its nats.conf, and restart it", server)
	}
	return ""
}

// Check fails if a server that answers is too old, or does not sync each write.
func (s Servers) Check(ctx context.Context) error {
	if version := s.conn.nc.ConnectedServerVersion(); version != "" { // an old one may not tell of its disk
		if why := unfit(s.conn.nc.ConnectedServerName(), version, true); why != "" {
			return errors.New(why)
		}
	}
	for _, disk := range s.Disks(ctx) {
		if disk.Unfit != "" {
			return errors.New(disk.Unfit)
		}
	}
	return nil
}

// watchServers has the node refuse new work for as long as a server is unfit.
func (n *Node) watchServers(ctx context.Context) error {
	for {
		var refusal *wire.Error
		if err := n.conn.Servers().Check(ctx); err != nil {
			refusal = wire.Errorf(wire.CodeFleetUnavailable, "nothing ran, and the fleet's operator must act: %v", err)
		}
		if before := n.unfit.Swap(refusal); before == nil && refusal != nil {
			n.log.Error().Err(refusal).Msg("refusing new work")
		}
		if !sleep(ctx, fitnessEvery*time.Duration(1+len(n.Members.Peers())/100)) { // a large fleet asks no more in all
			return nil
		}
	}
}
