package queue

import (
	"context"
	"encoding/hex"

	"github.com/nats-io/nats.go"
)

// A Pipe carries the frames of one link, in order and at most once. It is a channel.Transport.
type Pipe struct {
	nc     *nats.Conn
	to     string
	sub    *nats.Subscription
	frames chan *nats.Msg
}

// newPipe names a link after the agent's key share.
func newPipe(c *Conn, place Place, share [32]byte, from, to string) (*Pipe, error) {
	name := join(place.Tenant, place.Agent, hex.EncodeToString(share[:16]))
	p := &Pipe{nc: c.nc, to: join(to, name), frames: make(chan *nats.Msg, 4096)}
	var err error
	p.sub, err = c.nc.ChanSubscribe(join(from, name), p.frames)
	return p, err
}

// Send publishes a frame, and does not keep it.
func (p *Pipe) Send(frame []byte) error { return p.nc.Publish(p.to, frame) }

// Receive waits for the next frame.
func (p *Pipe) Receive(ctx context.Context) ([]byte, error) {
	select {
	case m := <-p.frames:
		return m.Data, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Close stops receiving.
func (p *Pipe) Close() { unsubscribe(p.sub) }

// Pipe makes the worker's end of a link.
func (s *Session) Pipe(share [32]byte) (*Pipe, error) {
	return newPipe(s.node.conn, s.Place, share, prefixUp, prefixDown)
}

// OnOpen passes each request for a link to handle, one at a time, for as long
// as the session is ours. handle reports whether there is such a channel.
func (s *Session) OnOpen(handle func(message []byte) bool) error {
	sub, err := s.node.conn.nc.Subscribe(s.Place.subject(prefixOpen), func(m *nats.Msg) {
		_ = m.Respond(yesOrNo(handle(m.Data))) // the agent asks again
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subs = append(s.subs, sub)
	return err
}

// Announce is Slots.Announce for this session.
func (s *Session) Announce(slot Slot, progress []byte) {
	s.node.Slots.Announce(s.Place, slot, progress)
}
