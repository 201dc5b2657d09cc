package kubernetes

import (
	"context"
	"io"
	"sync"
	"time"
)

// A route is a value of the key connect: how the stream reaches a pod's guest.
type route string

const (
	routePortForward route = "port_forward"
	routeExec        route = "exec"
)

const (
	// annotationRoute tells a worker with other settings how to reach a pod.
	annotationRoute = "sandyard.dev/connect"

	// guestPort lies below the ephemeral range, and away from those that servers favour.
	guestPort   = "29517"
	guestSocket = "@sandyard-guest"
)

func (r *route) UnmarshalText(text []byte) error { return oneOf(r, text, routePortForward, routeExec) }

// A way is all that differs between routes.
type way struct {
	// network and address are where the guest listens.
	network, address string
	// subresource is the one of the pod on which RBAC must allow "create".
	subresource string
	// carry joins in and out to the guest until either end hangs up or ctx ends.
	// It reads from in once the cluster has granted the stream, and no sooner.
	carry func(c *cluster, ctx context.Context, at place, in io.Reader, out io.Writer) error
}

// ways has every route that UnmarshalText admits.
var ways = map[route]way{
	routePortForward: {"tcp", "127.0.0.1:" + guestPort, "portforward", (*cluster).forward},
	routeExec:        {"unix", guestSocket, "exec", (*cluster).relay},
}

// dial returns once the cluster has granted a stream, which then outlasts ctx.
// If nothing listens in the pod, it is the first Read that fails.
func (c *cluster) dial(ctx context.Context, at place, r route) (io.ReadWriteCloser, error) {
	carrying, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	in, toGuest := io.Pipe()
	fromGuest, out := io.Pipe()
	l := &link{fromGuest, toGuest, hangUp}
	granted, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		err := ways[r].carry(c, carrying, at, &watchedReader{Reader: in, first: func() { close(granted) }}, out)
		in.CloseWithError(err)
		out.CloseWithError(err)
		ended <- err
	}()

	var err error
	select {
	case <-granted:
		return l, nil
	case err = <-ended:
		if err == nil {
			return l, nil // granted, and over already
		}
	case <-time.After(requestTimeout):
		err = context.DeadlineExceeded
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	_ = l.Close()
	return nil, err
}

// A link is the worker's end of a carried stream. Its Close interrupts Read and
// Write whatever state the network is in.
type link struct {
	*io.PipeReader
	*io.PipeWriter
	hangUp context.CancelFunc
}

func (l *link) Close() error {
	l.hangUp()
	_ = l.PipeReader.Close() // never fails
	return l.PipeWriter.Close()
}

type watchedReader struct {
	io.Reader
	once  sync.Once
	first func()
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.once.Do(r.first)
	return r.Reader.Read(p)
}
