package command

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/worker"
)

// A service runs one worker after another on a state directory. Its probes answer throughout.
type service struct {
	log zerolog.Logger

	worker *worker.Worker
	leave  context.CancelFunc
	// left gets what the worker's Run returns. It is nil while no worker runs.
	left chan error

	probes  *probeServer
	handler atomic.Pointer[http.Handler]
}

// A successor is a worker that has all that it needs to take over.
type successor struct {
	worker *worker.Worker
	probes *probeServer
}

// A probeServer serves metrics and health at an address. With "" it serves nothing.
type probeServer struct {
	http.Server
	listener net.Listener
}

// prepare takes the address of a worker's probes, unless the service has it already. After an error, nothing has changed.
func (s *service) prepare(w *worker.Worker, address string) (successor, error) {
	if s.probes != nil && s.probes.Addr == address {
		return successor{w, s.probes}, nil
	}
	probes := &probeServer{Server: http.Server{
		Addr: address, ReadHeaderTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second,
		Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) { (*s.handler.Load()).ServeHTTP(out, r) }),
	}}
	if address != "" {
		var err error
		if probes.listener, err = net.Listen("tcp", address); err != nil {
			return successor{}, fmt.Errorf("worker.listen: %w", err)
		}
	}
	return successor{w, probes}, nil
}

// start has the present worker hand over, and then runs the next until ctx ends. It calls ready when that has joined.
func (s *service) start(ctx context.Context, next successor, ready func()) error {
	if err := s.stopWorker(); err != nil {
		return err
	}
	s.handler.Store(new(next.worker.Handler()))
	if probes := next.probes; probes != s.probes {
		s.stopProbes()
		s.probes = probes
		if probes.listener != nil {
			s.log.Info().Str("event", "listening").Stringer("address", probes.listener.Addr()).Msg("serving /metrics, /healthz and /readyz")
			go func() { _ = probes.Serve(probes.listener) }() // until stopProbes
		}
	}
	ctx, leave := context.WithCancel(ctx)
	left := make(chan error, 1)
	s.worker, s.leave, s.left = next.worker, leave, left
	go func() { left <- next.worker.Run(ctx, ready) }()
	return nil
}

// ended takes note of what left has brought, and returns it.
func (s *service) ended(err error) error {
	s.leave()
	s.left = nil
	return err
}

// stop leaves the sandboxes and their jobs running.
func (s *service) stop() error {
	defer s.stopProbes()
	return s.stopWorker()
}

func (s *service) stopWorker() error {
	if s.left == nil {
		return nil
	}
	s.leave()
	return s.ended(<-s.left)
}

func (s *service) stopProbes() {
	if s.probes != nil {
		_ = s.probes.Close() // nothing is lost with a probe's connection
	}
}

// logRefusal says why the present worker stays.
func (s *service) logRefusal(why error) {
	s.log.Error().Str("event", "reload_refused").Err(why).Msg("did not reload the configuration")
}
