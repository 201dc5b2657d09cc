package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// MayHold reports whether the guest may have a job under a sequence that this client has not
// given it. It asks only if the handshake left that open, and a guest that gives no clear answer may.
func (c *Client) MayHold(ctx context.Context, seq uint64) bool {
	if c.welcome.UnusedFrom != 0 && seq >= c.welcome.UnusedFrom {
		return false
	}
	// A request for neither a job nor its input gets an answer only if there is no such job.
	answer, err := c.query(ctx, stream.Request{Seq: seq})
	return err != nil || answer.Kind != stream.EventForgotten
}

// Processes returns the short names of what jobs have left running, made printable.
// A guest that does not know the question gives errors.ErrUnsupported.
func (c *Client) Processes(ctx context.Context) ([]string, error) {
	answer, err := c.query(ctx, stream.Request{Processes: true})
	if err == nil && answer.Kind != stream.EventProcesses {
		err = errors.ErrUnsupported
	}
	if err != nil {
		return nil, fmt.Errorf("list the sandbox's processes: %w", err)
	}
	names := answer.Names[:min(len(answer.Names), stream.MaxProcessNames)]
	for i, name := range names {
		names[i] = printable(fmt.Sprintf("%.32s", name))
	}
	return names, nil
}

// query sends a request that has one Event for an answer. If ctx ends first, so does the connection.
func (c *Client) query(ctx context.Context, request stream.Request) (answer stream.Event, err error) {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })() // opening a stream has no deadline of its own
	s, err := c.session.OpenStream()
	if err != nil {
		return answer, err
	}
	defer release(s)
	frames := stream.NewFramer(s, stream.MaxReplyBytes)
	if err := frames.Send(request, nil); err != nil {
		return answer, err
	}
	_, err = frames.Receive(&answer)
	return answer, err
}
