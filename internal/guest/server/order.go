package server

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var errNotRunning = wire.Errorf(wire.CodeNotFound, "the job is not running; its result tells how it ended")

// obey carries out an order, as the job j.
func (s *Server) obey(j *job, spec *stream.Job) stream.Exit {
	var err error
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		if order := spec.Program.Order; order.Op == wire.OpLogs {
			err = s.repeatOutput(j, &spec.Program)
		} else {
			err = s.steer(j, order)
		}
	}()
	status := j.await(done, spec.Timeout)
	j.cancel()
	if <-done; err != nil && status == wire.StatusCompleted {
		return stream.ExitFor(err)
	}
	return stream.Exit{Status: status, Nanos: int64(time.Since(began))}
}

func (s *Server) steer(j *job, order *stream.Order) error {
	target := s.named(order.Target)
	if target == nil {
		return errNotRunning
	}
	select {
	case <-target.started:
	case <-target.ended:
	case <-j.cancelled:
		return nil
	}
	switch {
	case closed(target.ended):
		return errNotRunning
	case order.Op == wire.OpSignal && order.Signal == "KILL":
		target.process.Kill()
	case order.Op == wire.OpSignal:
		target.process.Signal(unix.SignalNum("SIG" + order.Signal))
	case order.Op == wire.OpResize && target.terminal != nil && order.Terminal != nil:
		if resize(target.terminal, *order.Terminal) != nil {
			return errNotRunning
		}
	case order.Op == wire.OpWrite && target.openInput:
		n, err := target.input.write(order.Input, order.Close, j.cancelled)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return wire.Errorf(wire.CodeInvalidRequest, "the job's stdin is closed; %d bytes were written", n)
		}
	default:
		return wire.Errorf(wire.CodeInvalidRequest, "the job does not take a %s: only a shell has a terminal, and only a background job with no input of its own an open stdin", order.Op)
	}
	return nil
}
