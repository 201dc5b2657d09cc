package hosted

import (
	"context"
	"errors"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

// lookTimeout bounds the look at a sandbox that comes before each job.
const lookTimeout = 3 * time.Second

// A sandbox has its lifetime extended for as long as it is open.
type sandbox struct {
	*remote.Sandbox
	provider *provider

	open   context.Context
	end    context.CancelFunc
	keeper conc.WaitGroup
}

func (p *provider) keep(attached *remote.Sandbox) *sandbox {
	s := &sandbox{Sandbox: attached, provider: p}
	s.open, s.end = context.WithCancel(context.Background())
	s.keeper.Go(func() {
		for poll.Sleep(s.open, p.options.Lifetime/4) == nil {
			if err := p.service.Extend(s.open, string(s.Info().Handle)); err != nil && s.open.Err() == nil {
				p.settings.Log.Warn().Err(err).Msg("could not extend a sandbox's lifetime")
				s.look()
			}
		}
	})
	return s
}

// Lost asks the service, as no connection would tell of a stop. A job sent to a
// sandbox that has stopped could only be reported as interrupted.
func (s *sandbox) Lost() <-chan struct{} {
	s.look()
	return s.open.Done()
}

func (s *sandbox) look() {
	ctx, cancel := context.WithTimeout(s.open, lookTimeout)
	defer cancel()
	if instance, err := s.provider.get(ctx, s.Info().Handle); errors.Is(err, ErrMissing) || err == nil && !instance.Running {
		s.end()
	}
}

func (s *sandbox) Close() error {
	s.end()
	s.keeper.Wait()
	return nil
}
