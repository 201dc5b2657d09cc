package queue

import (
	"context"
	"encoding/hex"

	"github.com/nats-io/nats.go"
)

// A Pipe carries the frames of one link. It is a channel.Transport.
type Pipe struct {
	conn   func() *Conn
	to     string
	frames chan *nats.Msg
	stop   func()
}

// pipeFrames is how many frames may wait to be received.
const pipeFrames = 4096

// linkName names a link after the agent's key share.
func linkName(place Place, share [32]byte) string {
	return join(place.Tenant, place.Agent, hex.EncodeToString(share[:16]))
}

// Send publishes a frame, and does not keep it.
func (p *Pipe) Send(frame []byte) error { return p.conn().nc.Publish(p.to, frame) }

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
func (p *Pipe) Close() { p.stop() }

// Pipe makes the agent's end of a link. Around a Switch it can get a frame twice, which the link ignores.
func (a *Agent) Pipe(share [32]byte) *Pipe {
	name, frames := linkName(a.place, share), make(chan *nats.Msg, pipeFrames)
	a.mu.Lock()
	defer a.mu.Unlock()
	sub := a.subscribe(func(nc *nats.Conn) (*nats.Subscription, error) {
		return nc.ChanSubscribe(join(prefixDown, name), frames)
	})
	return &Pipe{conn: a.Conn, to: join(prefixUp, name), frames: frames, stop: func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unsubscribe(sub)
	}}
}

// Pipe makes the worker's end of a link.
func (s *Session) Pipe(share [32]byte) (*Pipe, error) {
	conn, name, frames := s.node.conn, linkName(s.Place, share), make(chan *nats.Msg, pipeFrames)
	sub, err := conn.nc.ChanSubscribe(join(prefixUp, name), frames)
	return &Pipe{conn: func() *Conn { return conn }, to: join(prefixDown, name), frames: frames, stop: func() { unsubscribe(sub) }}, err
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
