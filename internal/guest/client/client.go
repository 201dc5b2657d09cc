// Package client is the worker's end of the guest stream. It takes all that a
// guest sends to be hostile: what it returns is bounded and well-formed, though
// not therefore true.
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync/atomic"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// A guest's refusals.
var (
	ErrSuperseded   = errors.New("the guest has seen a newer generation")
	ErrIncompatible = errors.New("the guest speaks no version of the stream that this worker does")
	ErrForgotten    = errors.New("the guest has started a later job")
)

var validBoot = regexp.MustCompile(`^[0-9A-Za-z]{8,64}$`)

// A Client is a connection to a guest. It is safe for concurrent use.
type Client struct {
	session *yamux.Session
	welcome stream.Welcome
	spare   atomic.Pointer[yamux.Stream]
	invited atomic.Bool // to open streams
}

// Attach shakes hands over conn, whose Close must interrupt its Read and Write.
// It owns conn from then on, even if it fails. ctx bounds only the handshake.
// prove is nil unless the guest will demand a proof.
func Attach(ctx context.Context, conn io.ReadWriteCloser, generation uint64, prove func(nonce [32]byte) []byte) (*Client, error) {
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	welcome, err := greet(conn, generation, prove)
	if !keep() {
		err = ctx.Err()
	}
	c := &Client{welcome: welcome}
	if err == nil {
		c.session, err = stream.WorkerSession(conn, &c.invited)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("attach to the guest: %w", err)
	}
	return c, nil
}

func greet(conn io.ReadWriter, generation uint64, prove func(nonce [32]byte) []byte) (welcome stream.Welcome, err error) {
	if prove != nil {
		if err := stream.GiveProof(conn, prove); err != nil {
			return welcome, err
		}
	}
	frames := stream.NewFramer(conn, stream.MaxReplyBytes)
	hello := stream.Hello{Oldest: stream.OldestVersion, Newest: stream.NewestVersion, Generation: generation}
	if err := frames.Send(hello, nil); err != nil {
		return welcome, err
	}
	_, err = frames.Receive(&welcome)
	switch {
	case err != nil:
		return welcome, err
	case welcome.Superseded:
		return welcome, ErrSuperseded
	case welcome.Version < hello.Oldest || welcome.Version > hello.Newest:
		return welcome, ErrIncompatible
	case !validBoot.MatchString(welcome.Boot):
		return welcome, errors.New("the boot id is malformed")
	}
	return welcome, nil
}

// Boot returns the random name of this start of the guest.
func (c *Client) Boot() string { return c.welcome.Boot }

// Image returns nil unless the guest says that its sandbox has one.
func (c *Client) Image() *stream.Image { return c.welcome.Image }

// HasRunFolder reports whether the sandbox has stream.RunFolder.
func (c *Client) HasRunFolder() bool { return c.welcome.HasRunFolder }

// Transparent reports whether programs in the sandbox reach the broker without using the proxy.
func (c *Client) Transparent() bool { return c.welcome.Transparent }

// PlainHTTP reports whether the guest's proxy carries requests for http:// URLs.
func (c *Client) PlainHTTP() bool { return c.welcome.PlainHTTP }

// Syncs reports whether the guest edits files, and keeps folders in step.
func (c *Client) Syncs() bool { return c.welcome.Syncs }

// Pauses reports whether the guest can pause its jobs.
func (c *Client) Pauses() bool { return c.welcome.Pauses }

// Runs reports whether the guest knows the kind of a program's cell, if that has one.
func (c *Client) Runs(p *stream.Program) bool {
	return p.Cell == nil || p.Cell.Kind == stream.CellPython || c.welcome.CellKinds
}

// Lost is closed when the connection has ended.
func (c *Client) Lost() <-chan struct{} { return c.session.CloseChan() }

// Close ends the connection, and leaves the guest and its jobs running.
func (c *Client) Close() error { return c.session.Close() }
