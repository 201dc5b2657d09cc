package client

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// MayHold reports whether the guest may have a job under a sequence that this client has not
// given it. It asks only if the handshake left that open, and a guest that gives no clear answer may.
func (c *Client) MayHold(ctx context.Context, seq uint64) bool {
	if c.unusedFrom != 0 && seq >= c.unusedFrom {
		return false
	}
	defer context.AfterFunc(ctx, func() { _ = c.Close() })() // opening a stream has no deadline of its own
	s, err := c.session.OpenStream()
	if err != nil {
		return true
	}
	defer release(s)
	// A request for neither a job nor its input gets an answer only if there is no such job.
	var answer stream.Event
	frames := stream.NewFramer(s, stream.MaxReplyBytes)
	if err := frames.Send(stream.Request{Seq: seq}, nil); err != nil {
		return true
	}
	_, err = frames.Receive(&answer)
	return err != nil || answer.Kind != stream.EventForgotten
}
