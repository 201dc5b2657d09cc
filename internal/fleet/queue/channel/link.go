// Package channel carries a request's input and output between an agent and a
// worker, over a transport that may lose frames.
//
// A channel has numbered lanes of bytes, and outlives the links that carry it.
// A Link is reliable or it is dead: a frame's nonce is its number, so after a
// loss nothing decrypts, the link falls silent, and the agent dials a new one
// and resumes at its offsets. docs/transport.md has the frames.
package channel

import (
	"context"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
)

// A Transport carries whole frames in order, and may lose some.
type Transport interface {
	Send(frame []byte) error
	Receive(ctx context.Context) ([]byte, error)
	Close()
}

const (
	pingEvery = 250 * time.Millisecond
	// WorkerTimeout is how long a worker waits for a silent agent, and so the
	// longest that a vanished reader can hold a job up.
	WorkerTimeout = 3 * time.Second
	// agentTimeout is shorter, so that a new link is there before the old one's holds go.
	agentTimeout = WorkerTimeout / 2
)

// Why a link ends.
var (
	ErrClosed = errors.New("the link was closed")
	ErrSilent = errors.New("the other end of the link fell silent")
	errBroken = errors.New("the other end of the link broke its protocol")
)

// A frame is a kind, a lane and an offset, then data, all encrypted.
const headerSize = 10

// The kinds of frame. Unknown ones are ignored.
const (
	framePing byte = iota
	frameWant      // the receiver has consumed all before the offset
	frameData
	frameEnd // the lane ends at the offset
	frameClose
)

// A Link is one authenticated, encrypted connection of a channel.
type Link struct {
	// Rerun is that of the worker's accept, on the agent's side.
	Rerun int

	transport Transport
	ctx       context.Context
	stop      context.CancelCauseFunc
	loops     conc.WaitGroup
	closing   sync.Once

	sendMu sync.Mutex
	sealer cipher.AEAD
	sent   uint64

	mu      sync.Mutex
	changed signal
	heard   bool // since the last ping
	lanes   [laneCount]lane
}

func start(ctx context.Context, t Transport, sealer, opener cipher.AEAD, timeout time.Duration) *Link {
	l := &Link{transport: t, sealer: sealer}
	l.ctx, l.stop = context.WithCancelCause(ctx)
	l.loops.Go(func() { l.stop(l.listen(opener)) })
	l.loops.Go(func() { l.stop(l.ping(timeout)) })
	return l
}

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.ctx.Done() }

// Err says why the link has ended, or is nil if it has not.
func (l *Link) Err() error { return context.Cause(l.ctx) }

// Close tells the other end, and frees the link. Every link must be closed.
func (l *Link) Close() {
	l.closing.Do(func() {
		l.send(frameClose, 0, 0, nil)
		l.stop(ErrClosed)
		l.loops.Wait()
		l.transport.Close()
	})
}

func nonce(count uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 4, 12), count) }

// send reports no failure: the other end notices the loss.
func (l *Link) send(kind byte, lane Lane, offset int64, data []byte) {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	frame := frames.Get().(*[]byte)
	defer frames.Put(frame)
	plain := binary.BigEndian.AppendUint64(append((*frame)[:0], kind, byte(lane)), uint64(offset))
	plain = append(plain, data...)
	*frame = l.sealer.Seal(plain[:0], nonce(l.sent), plain, nil)
	l.sent++
	_ = l.transport.Send(*frame)
}

func (l *Link) ping(timeout time.Duration) error {
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	// Silence is counted in our own ticks, so that a pause of this process is not blamed on the peer.
	for silent := time.Duration(0); silent < timeout; silent += pingEvery {
		select {
		case <-l.ctx.Done():
			return nil
		case <-tick.C:
		}
		l.send(framePing, 0, 0, nil)
		l.mu.Lock()
		if l.heard {
			l.heard, silent = false, 0
		}
		l.mu.Unlock()
	}
	return ErrSilent
}

func (l *Link) listen(opener cipher.AEAD) error {
	for received := uint64(0); ; {
		frame, err := l.transport.Receive(l.ctx)
		if err != nil {
			return err
		}
		plain, err := opener.Open(frame[:0], nonce(received), frame, nil)
		if err != nil {
			continue // forged, replayed, or after a loss
		}
		received++
		if len(plain) < headerSize {
			return errBroken
		}
		if err := l.handle(plain[0], Lane(plain[1]), int64(binary.BigEndian.Uint64(plain[2:])), plain[headerSize:]); err != nil {
			return err
		}
	}
}
