// Package client submits work to a Sandyard fleet.
//
// Connect once, then give Do an Action and its Options. A request is checked,
// signed and stored before it runs, so it gets exactly one result even if this
// program or the worker dies meanwhile: keep its Task's handle to fetch that later.
package client

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Config says which fleet to use. The zero value follows the environment.
type Config struct {
	// Credentials is the path of an agent's credentials file. Empty means
	// $SANDYARD_CREDS, or the local fleet if that is unset or Local.Home is set.
	// If the file is replaced by another of the same agent, the Client moves to that by itself.
	Credentials string
	Local       LocalFleet
	// Log gets the audit warning of each denial that is decided on this side, and one
	// for a replaced credentials file that cannot be used. The zero value discards them.
	Log zerolog.Logger
}

// LocalFleet describes the fleet that is started on this machine when there are no credentials.
type LocalFleet struct {
	// Home is the state directory, and Config the worker's configuration file.
	// Empty means $SANDYARD_HOME and $SANDYARD_CONFIG, or their defaults.
	Home, Config string
	// Worker is the path of the worker program. Empty means beside this program, or on PATH.
	Worker string
	// Env holds NAME=VALUE pairs that a worker gets beside this program's own environment.
	Env []string
	// Say, if set, is told in one line when the fleet is started or reloaded.
	Say func(line string)
}

// A Client is one agent's connection to a fleet. It is safe for concurrent use.
type Client struct {
	queue    *queue.Agent
	reloader *reloader            // nil unless the credentials are a file that can be replaced
	local    *localfleet.Launcher // nil with credentials
	log      zerolog.Logger
	adverts  atomic.Pointer[advertList]
	hearing  atomic.Pointer[hearing]

	// lifetime ends at Close, with ErrClosed as its cause.
	lifetime context.Context
	end      context.CancelCauseFunc
}

// Connect joins a fleet, first starting or reloading the local one if that is
// the one. Its error is a *wire.Error.
func Connect(ctx context.Context, config Config) (*Client, error) {
	c := &Client{log: config.Log}
	c.lifetime, c.end = context.WithCancelCause(context.Background())
	var err error
	path := config.Credentials
	if config.Local.Home == "" {
		if path, err = statedir.Setting(path, creds.Variable); err != nil {
			return nil, wire.AsError(err, wire.CodeUnauthenticated)
		}
	}
	if path != "" {
		err = c.dial(path, queue.DialOptions{})
	} else {
		err = c.dialLocal(ctx, config.Local)
	}
	if err != nil {
		return nil, wire.AsError(err, wire.CodeFleetUnavailable)
	}
	if path != "" {
		c.reloader = newReloader(path, c.queue, c.log)
	}
	if c.reloader != nil {
		go c.reloader.run(c.lifetime.Done())
	}
	return c, nil
}

// creds returns the credentials that are in use now. Their fleet, tenant and agent never change.
func (c *Client) creds() *creds.Credentials { return c.queue.Conn().Credentials() }

func (c *Client) dial(credentials string, o queue.DialOptions) (err error) {
	if o.Credentials, err = creds.Load(credentials, wire.RoleAgent); err != nil {
		return wire.AsError(err, wire.CodeUnauthenticated)
	}
	conn, err := queue.Dial(o)
	if err != nil {
		return err
	}
	c.queue = queue.NewAgent(conn)
	return nil
}

func (c *Client) dialLocal(ctx context.Context, local LocalFleet) error {
	home, err := statedir.Home(local.Home)
	if err != nil {
		return err
	}
	c.local = &localfleet.Launcher{Fleet: localfleet.Fleet{Home: home}, Config: local.Config, Program: local.Worker, Env: local.Env, Say: local.Say}
	for range 5 { // the fleet may exit between the two steps
		if err = c.local.Ensure(ctx); err != nil {
			return notRetryable(err)
		}
		if err = c.dial(c.local.AgentCredentials(), queue.DialOptions{Dial: c.local.Dial}); wire.CodeOf(err) != wire.CodeFleetUnavailable {
			break
		}
		time.Sleep(retryPause)
	}
	return err
}

// notRetryable reports a local fleet that a person must mend.
func notRetryable(err error) error {
	e := wire.Errorf(wire.CodeFleetUnavailable, "%v", err)
	e.Retryable = false
	return e
}

// Close disconnects. Accepted requests run all the same. Calls that are waiting, and later ones, fail with ErrClosed.
func (c *Client) Close() {
	c.end(ErrClosed)
	c.queue.Conn().Close()
}

func (c *Client) closedError() error { return context.Cause(c.lifetime) }

const (
	retryPause = 50 * time.Millisecond
	// suspendedAfter is longer than any one try, unless the program was suspended, which says nothing of the fleet.
	suspendedAfter = 8 * time.Second
)

// outage says why an exchange with the fleet failed.
func (c *Client) outage(err error) string {
	switch {
	case !c.queue.Conn().Connected():
		return "NATS is out of reach"
	case errors.Is(err, context.DeadlineExceeded):
		return "no reply comes"
	}
	return err.Error()
}

// persist repeats an exchange with the fleet until it has an answer, reviving
// the local fleet if that has gone. After the timeout it gives fleet_unavailable.
func (c *Client) persist(ctx context.Context, timeout time.Duration, exchange func() error) error {
	excused := false
	for deadline := time.Now().Add(timeout); ; {
		asked := time.Now()
		err := exchange()
		if took := time.Since(asked); took > suspendedAfter && !excused {
			deadline, excused = deadline.Add(took), true
		}
		if err == nil {
			return nil
		}
		conn := c.queue.Conn()
		switch refusal := conn.ShutOut(); {
		case wire.CodeOf(err) != "":
			return err
		case ctx.Err() != nil:
			return contextError(ctx)
		case c.closedError() != nil:
			return ErrClosed
		case refusal != nil:
			if err := c.reloader.giveUp(conn, refusal); err != nil {
				return shutOutError{err}
			}
			deadline = time.Now().Add(timeout)
		case time.Now().After(deadline):
			return wire.Errorf(wire.CodeFleetUnavailable, "the fleet has not answered for %v: %s", timeout, c.outage(err))
		case c.local != nil && !conn.Connected():
			began := time.Now()
			if err := c.local.Revive(ctx); err != nil {
				return cmp.Or(contextError(ctx), notRetryable(err))
			}
			deadline = deadline.Add(time.Since(began))
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
}
