package worker

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// repeatProgress is how often the latest progress is sent again, for whoever has begun to wait since.
const repeatProgress = time.Second

// openSandbox calls the provider's Open, which may take minutes to pull an
// image. So it tells whoever waits, and gives up if the job is withdrawn.
func (s *session) openSandbox(ctx context.Context, j *job, alias *wire.Digest) (providers.Sandbox, error) {
	ctx, stop := context.WithCancel(ctx)
	var helpers conc.WaitGroup
	defer helpers.Wait()
	defer stop()

	defer j.step("sandyard.open").End()
	defer prometheus.NewTimer(s.metrics.opened.WithLabelValues(j.profile.config.Name)).ObserveDuration()

	var latest atomic.Pointer[[]byte]
	provider, ref := j.profile.provider, s.refFor(j.profile, j)
	ref.Scope = *cmp.Or(alias, &ref.Scope)
	ref.Progress = func(message string) {
		sealed := (&wire.Progress{Scope: j.place.Scope, ID: j.id, Message: message}).Seal(s.creds.Signer)
		latest.Store(&sealed)
		s.owned.Announce(j.slot, sealed)
	}
	helpers.Go(func() {
		defer stop()
		for {
			select {
			case <-time.After(repeatProgress):
				if sealed := latest.Load(); sealed != nil {
					s.owned.Announce(j.slot, *sealed)
				}
			case <-j.settled.done:
				return
			case <-s.halting:
				return
			case <-ctx.Done():
				return
			}
		}
	})

	var err error
	if ref.Egress, err = s.egressFor(ctx, j.profile, ref.Progress); err != nil {
		if j.heading.Op.RunsCode() || ctx.Err() != nil {
			return nil, err
		}
		s.borrowed = true // files need no way out; the next job opens the sandbox again
	}
	sandbox, err := provider.Open(ctx, ref)
	if errors.Is(err, providers.ErrUnresponsive) && ref.Handle != "" {
		s.log.Warn().Err(err).Msg("restarting a sandbox that does not answer")
		if err = s.cleanUp(ctx, s.owned.Record().Sandbox, providers.Provider.Stop); err == nil {
			sandbox, err = provider.Open(ctx, ref)
		}
	}
	return sandbox, err
}
