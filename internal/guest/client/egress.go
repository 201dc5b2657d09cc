package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// maxStreams is more than an honest guest has open. Each can make us buffer a window.
const maxStreams = 320

// Broker has the guest open its proxy, and passes each connection that it
// brings to serve, until the Client ends. It reports false if the guest is too
// old to have one. ctx bounds only the asking.
func (c *Client) Broker(ctx context.Context, e stream.Egress, serve func(context.Context, net.Conn)) (bool, error) {
	if c.version < stream.EgressVersion {
		return false, nil
	}
	s, err := c.session.OpenStream()
	if err != nil {
		return false, err
	}
	defer release(s)
	defer context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) })()
	c.invited.Store(true)
	go c.accept(serve) // ends with the session

	frames := stream.NewFramer(s, stream.MaxReplyBytes)
	var answer stream.Equipped
	if err = frames.Send(stream.Request{Egress: &e}, nil); err == nil {
		_, err = frames.Receive(&answer)
	}
	if err == nil && answer.Error != "" {
		err = errors.New(printable(answer.Error))
	}
	if err != nil {
		return false, fmt.Errorf("open the sandbox's proxy: %w", errors.Join(ctx.Err(), err))
	}
	return true, nil
}

func (c *Client) accept(serve func(context.Context, net.Conn)) {
	ctx, stop := context.WithCancel(context.Background())
	var conns conc.WaitGroup
	defer conns.WaitAndRecover() // a fault in one connection is not the worker's end
	defer stop()
	defer func() { _ = c.Close() }()
	for {
		conn, err := c.session.AcceptStream()
		if err != nil || c.session.NumStreams() > maxStreams {
			return
		}
		conns.Go(func() { serve(ctx, conn) })
	}
}
