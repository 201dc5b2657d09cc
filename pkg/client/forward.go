package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/client/internal/peeruser"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Tunnel reaches one port on a sandbox's loopback interface. It is one job, which
// carries all of its connections. It is safe for concurrent use.
type Tunnel struct {
	client  *Client
	port    int
	options Options

	mu      sync.Mutex
	carrier *carrier // nil once closed
}

// A carrier is one job of a Tunnel.
type carrier struct {
	session *yamux.Session
	stop    context.CancelFunc
	ended   chan struct{}
	result  *Result
}

// An unbroken takes a stream that is no use after a gap.
type unbroken struct{ *io.PipeWriter }

var errBrokenOff = errors.New("bytes were lost while the worker was replaced")

// Forward opens a Tunnel to a port of the session's sandbox, which must exist. ctx bounds only the opening.
func (c *Client) Forward(ctx context.Context, port int, o Options) (_ *Tunnel, err error) {
	t := &Tunnel{client: c, port: port, options: Options{Profile: o.Profile, Session: o.Session, User: o.User, Groups: o.Groups, Timeout: o.Timeout, Policy: o.Policy}}
	if t.carrier, err = t.open(ctx); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tunnel) open(ctx context.Context) (*carrier, error) {
	stdin, up := io.Pipe()
	down, stdout := io.Pipe()
	o := t.options
	o.Stdin, o.Stdout = stdin, unbroken{stdout}
	task, _, err := t.client.Start(ctx, Action{request: wire.ExecutionRequest{Op: wire.OpForward, Port: t.port}}, o)
	if err != nil {
		return nil, err
	}
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.LogOutput = false, wire.DefaultStartDeadline, io.Discard
	c := &carrier{ended: make(chan struct{})}
	if c.session, err = yamux.Client(pipeEnds{down, up}, config); err != nil {
		return nil, err
	}
	waiting, stop := context.WithCancel(context.Background())
	c.stop = stop
	go func() {
		defer close(c.ended)
		c.result, _ = task.Wait(waiting) // the result holds the error
		_ = c.session.Close()
	}()
	defer context.AfterFunc(ctx, stop)()
	if _, err := c.session.Ping(); err != nil {
		c.close()
		return nil, cmp.Or(context.Cause(ctx), c.why())
	}
	return c, nil
}

type pipeEnds struct {
	*io.PipeReader
	*io.PipeWriter
}

func (p pipeEnds) Close() error { return errors.Join(p.PipeReader.Close(), p.PipeWriter.Close()) }

// close ends the job's input, and with that the job.
func (c *carrier) close() {
	_ = c.session.Close()
	defer time.AfterFunc(askTimeout, c.stop).Stop() // then the worker ends it, for want of a sender
	<-c.ended
	c.stop()
}

func (c *carrier) why() error {
	return cmp.Or(c.result.Err(), error(wire.Errorf(wire.CodeSessionUnavailable, "the tunnel's job ended as %s", c.result.Status)))
}

// Dial makes a connection, which ends at once if nothing listens on the port. If the
// Tunnel's job has ended, at its timeout or its limit of 1 GiB sent, Dial starts another.
func (t *Tunnel) Dial(ctx context.Context) (net.Conn, error) {
	t.mu.Lock()
	if t.carrier == nil {
		t.mu.Unlock()
		return nil, net.ErrClosed
	}
	if t.carrier.session.IsClosed() {
		t.carrier.close()
		next, err := t.open(ctx)
		if err != nil {
			t.mu.Unlock()
			return nil, err
		}
		t.carrier = next
	}
	session := t.carrier.session
	t.mu.Unlock()
	return session.Open()
}

// Serve passes on the listener's connections, until it or the Tunnel fails or ctx ends. It closes the listener.
//
// On the loopback interface it admits only connections of the user who runs this program, and logs the others to Config.Log.
func (t *Tunnel) Serve(ctx context.Context, listener net.Listener) error {
	var conns conc.WaitGroup
	defer conns.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		here, err := listener.Accept()
		if err != nil {
			fail(err)
			return context.Cause(ctx)
		}
		conns.Go(func() {
			defer here.Close()
			if err := peeruser.Check(here); err != nil {
				t.client.log.Warn().Err(err).Stringer("from", here.RemoteAddr()).Msg("refused a connection to the forwarded port")
				return
			}
			if there, err := t.Dial(ctx); err == nil {
				join(ctx, here, there)
			} else if wire.CodeOf(err) != "" && !wire.AsError(err, "").Retryable || errors.Is(err, net.ErrClosed) {
				fail(err)
			}
		})
	}
}

// join copies both ways until both have ended. Closing there ends only what we send.
func join(ctx context.Context, here, there net.Conn) {
	abort := func() { _ = errors.Join(here.SetDeadline(time.Now()), there.SetDeadline(time.Now())) }
	defer context.AfterFunc(ctx, abort)()
	var sending conc.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		_, _ = io.Copy(there, here) // the other direction tells
		there.Close()
	})
	if _, err := io.Copy(here, there); err != nil {
		abort()
		_ = there.SetReadDeadline(time.Now().Add(askTimeout))
		_, _ = io.Copy(io.Discard, there) // or the server would wait for its reader
	} else if half, ok := here.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		here.Close()
	}
}

// Close ends the Tunnel and its connections.
func (t *Tunnel) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.carrier != nil {
		t.carrier.close()
		t.carrier = nil
	}
}
