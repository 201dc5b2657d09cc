package egress

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// watchEvery is how long a request that has begun can outlast what allowed it.
const watchEvery = 250 * time.Millisecond

// A watch breaks one exchange off when what allowed it has ended.
type watch struct {
	scope   *Scope
	host    address.Host
	carried []Credential
	// twoWay says that it can go on asking for new things, as a WebSocket or a gRPC call can.
	twoWay bool
}

// check returns a denial, or nil. A credential's new value does not end the exchange.
func (w watch) check() error {
	if _, err := w.scope.decide(w.host); err != nil {
		return err
	}
	for _, c := range w.carried {
		if c.From == FromSession && !w.scope.SessionCredentials.Holds(c.Name, c.Host) {
			return deny(w.host, ruleCredentials, "the request was broken off, since the session's credential for it has ended or was removed").
				withRetry("once it has been set again")
		}
		if w.twoWay && !c.WhenIdle && !w.scope.jobs.anyRunning() {
			return deny(w.host, ruleCredentials, "the stream was broken off, since its credential is usable only while a job runs").
				withRetry("from a running job")
		}
	}
	return nil
}

func (w watch) run(ctx context.Context, stop context.CancelCauseFunc) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			if err := w.check(); err != nil {
				stop(err)
			}
		}
	}
}

// send watches until the reply's body is closed.
func (w watch) send(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	ctx, stop := context.WithCancelCause(r.Context())
	go w.run(ctx, stop)
	reply, err := next.RoundTrip(r.WithContext(ctx))
	if err != nil {
		stop(nil)
		if d, denied := errors.AsType[*denial](context.Cause(ctx)); denied {
			return nil, d
		}
		return nil, err
	}
	reply.Body = &watchedBody{ReadCloser: reply.Body, scope: w.scope, ctx: ctx, stop: stop}
	return reply, nil
}

// A watchedBody ends with the watch's denial, if there is one, and records it.
type watchedBody struct {
	io.ReadCloser
	scope    *Scope
	ctx      context.Context
	stop     context.CancelCauseFunc
	recorded sync.Once
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == nil {
		return n, nil
	}
	// Also for io.EOF: an origin that sees the connection close may end its reply as if it were whole.
	if d, denied := errors.AsType[*denial](context.Cause(b.ctx)); denied {
		b.recorded.Do(func() { b.scope.record(permit{}, d, traffic{}) })
		return n, d
	}
	return n, err
}

// Close stops the exchange first, or HTTP/2 would wait for the rest of the request's body.
func (b *watchedBody) Close() error {
	b.stop(nil)
	return b.ReadCloser.Close()
}
