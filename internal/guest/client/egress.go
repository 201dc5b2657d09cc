package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// maxStreams is more than an honest guest has open. Each can make us buffer a window.
const maxStreams = 320

// Broker has the guest open its proxy, and passes each connection that it
// brings to serve, until the Client ends. serve's context also ends when its
// connection's client has vanished. allows, if set, answers the guest's lookups,
// one at a time. ctx bounds only the asking.
func (c *Client) Broker(ctx context.Context, e stream.Egress, serve func(context.Context, net.Conn), allows func(stream.Lookup) bool) error {
	e.Lookups = allows != nil
	s, err := c.session.OpenStream()
	if err != nil {
		return err
	}
	keep := context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) })
	c.invited.Store(true)
	open := &proxied{aborts: map[uint32]context.CancelFunc{}}
	go c.accept(open, serve) // ends with the session

	frames := stream.NewFramer(s, stream.MaxReplyBytes)
	var answer stream.Equipped
	if err = frames.Send(stream.Request{Egress: &e}, nil); err == nil {
		_, err = frames.Receive(&answer)
	}
	if err == nil && answer.Error != "" {
		err = errors.New(printable(answer.Error))
	}
	if !keep() || err != nil {
		release(s)
		return fmt.Errorf("open the sandbox's proxy: %w", errors.Join(ctx.Err(), err))
	}
	go func() { // ends with the session
		defer release(s)
		for {
			var report stream.Report
			if _, err := frames.Receive(&report); err != nil {
				return
			}
			if report.Lookup == nil {
				open.abort(report.Aborted)
			} else if frames.Send(stream.Verdict{Allowed: allows != nil && allows(*report.Lookup)}, nil) != nil {
				return
			}
		}
	}()
	return nil
}

func (c *Client) accept(open *proxied, serve func(context.Context, net.Conn)) {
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
		ctx, abort := context.WithCancel(ctx)
		open.add(conn.StreamID(), abort)
		conns.Go(func() {
			defer open.abort(conn.StreamID())
			serve(ctx, conn)
		})
	}
}

// proxied holds the means to abort each connection that is being served.
type proxied struct {
	mu     sync.Mutex
	aborts map[uint32]context.CancelFunc
	// recent holds the last streams to be aborted, since a report can overtake its stream's acceptance.
	recent [maxStreams]uint32
	next   int
}

func (p *proxied) add(id uint32, abort context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.aborts[id] = abort
	if slices.Contains(p.recent[:], id) {
		abort()
	}
}

func (p *proxied) abort(id uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if abort, ok := p.aborts[id]; ok {
		delete(p.aborts, id)
		abort()
	}
	p.recent[p.next], p.next = id, (p.next+1)%len(p.recent)
}
