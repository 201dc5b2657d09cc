package worker

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// warnOfRetention logs each retention that the configuration has shorter than the fleet, since the fleet's then holds.
func warnOfRetention(ctx context.Context, conn *queue.Conn, asked queue.Retention, log zerolog.Logger) {
	if asked == (queue.Retention{}) {
		return
	}
	fleet, err := conn.Streams().Retention(ctx)
	if err != nil {
		return // it is only advice
	}
	warn := func(name string, asked, has time.Duration) {
		if asked != 0 && asked < has {
			log.Warn().Str("event", "config_warning").Msgf("%s.retention is %s, but the fleet keeps them for %s and a worker never shortens that; "+
				"`yardctl retention --%[1]s %[2]s` does", name, duration.FormatAge(asked), duration.FormatAge(has))
		}
	}
	warn("audit", asked.Audit, fleet.Audit)
	warn("results", asked.Results, fleet.Results)
}
