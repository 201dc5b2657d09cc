package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// WhilePaused calls do while none of the sandbox's processes runs, and fails unless that held to its end.
// A guest that cannot pause gives errors.ErrUnsupported. If ctx ends first, so does the connection.
func (c *Client) WhilePaused(ctx context.Context, do func() error) error {
	if !c.welcome.Pauses {
		return errors.ErrUnsupported
	}
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	s, err := c.open(stream.Request{Pause: true})
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	frames := stream.NewFramer(s, stream.MaxReplyBytes)
	if err := awaitEnd(frames); err != nil {
		return fmt.Errorf("pause the sandbox's jobs: %w", err)
	}
	if err := renewing(frames, do); err != nil {
		return err
	}
	err = frames.Send(stream.Hold{Release: true}, nil)
	if err == nil {
		err = awaitEnd(frames)
	}
	if err != nil {
		return fmt.Errorf("the sandbox's jobs did not stay paused: %w", err)
	}
	return nil
}

func renewing(frames *stream.Framer, do func() error) error {
	done := make(chan struct{})
	var renewer conc.WaitGroup
	defer renewer.Wait()
	defer close(done)
	renewer.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(stream.PauseLease / 5):
				_ = frames.Send(stream.Hold{}, nil) // a failure shows at the release
			}
		}
	})
	return do()
}

// OpenVolume returns a connection for NewVolume. A guest that does not see its volume gives errors.ErrUnsupported.
func (c *Client) OpenVolume() (io.ReadWriteCloser, error) {
	if !c.welcome.HasVolume {
		return nil, errors.ErrUnsupported
	}
	return c.open(stream.Request{Volume: true})
}

func (c *Client) open(request stream.Request) (io.ReadWriteCloser, error) {
	s, err := c.session.OpenStream()
	if err != nil {
		return nil, err
	}
	if err := stream.NewFramer(s, 0).Send(request, nil); err != nil {
		release(s)
		return nil, err
	}
	return s, nil
}
