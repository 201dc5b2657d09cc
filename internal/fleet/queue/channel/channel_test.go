package channel

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
	"go.uber.org/goleak"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A wireEnd is a Transport whose outgoing frames pass through meddle.
type wireEnd struct {
	in, out chan []byte
	meddle  func(frame []byte) [][]byte
}

func (w wireEnd) Send(frame []byte) error {
	frames := [][]byte{bytes.Clone(frame)}
	if w.meddle != nil {
		frames = w.meddle(frames[0])
	}
	for _, f := range frames {
		w.out <- f
	}
	return nil
}

func (w wireEnd) Receive(ctx context.Context) ([]byte, error) {
	select {
	case frame := <-w.in:
		return frame, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (wireEnd) Close() {}

// connect returns both ends of a link. certifier signs the worker's key; the agent trusts root.
func connect(ctx context.Context, root, certifier wire.PrivateKey, meddle func([]byte) [][]byte) (agent, worker *Link, err error) {
	key := wire.GenerateKey()
	record := wire.KeyRecord{Key: key.Public(), Role: wire.RoleWorker, Name: "w"}
	up, down := make(chan []byte, 1<<16), make(chan []byte, 1<<16)
	agent, err = Dialer{
		Key: wire.GenerateKey(), Trust: wire.NewTrust(root.Public()),
		Transport: func([32]byte) (Transport, error) { return wireEnd{in: down, out: up}, nil },
		Ask: func(ctx context.Context, message []byte) error {
			if worker != nil {
				return errors.New("the agent did not take the first accept")
			}
			open, err := wire.OpenChannelOpen(message)
			if err == nil {
				worker, err = Accept(ctx, wireEnd{in: up, out: down, meddle: meddle}, open, 0, wire.Signer{Key: key, Record: record.Seal(certifier)})
			}
			return err
		},
	}.Dial(ctx, wire.ChannelOpen{ID: "job"})
	return agent, worker, err
}

// A recorder keeps what it is given, and counts the bytes that it was not.
type recorder struct {
	mu         sync.Mutex
	data       []byte
	next, lost int64
}

func (r *recorder) WriteAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lost += offset - r.next
	r.data, r.next = append(r.data, p...), offset+int64(len(p))
	return len(p), nil
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// transfer sends want through a spool, dialling until it has all arrived, and returns how many links that took.
func transfer(t *testing.T, want []byte, meddle func([]byte) [][]byte) (links int) {
	t.Helper()
	ctx, root := testContext(t), wire.GenerateKey()
	var spool Spool
	hold := spool.Hold()
	var tasks conc.WaitGroup
	defer tasks.Wait()
	defer spool.Unbrake()
	tasks.Go(func() {
		_, _ = spool.WriteAt(want, 0)
		spool.Close()
	})

	var got recorder
	for err := io.ErrUnexpectedEOF; err != nil; links++ {
		agent, worker, failure := connect(ctx, root, root, meddle)
		if failure != nil {
			t.Fatal(failure)
		}
		tasks.Go(func() { _ = worker.Send(Stdout, hold) })
		err = agent.Receive(Stdout, got.next, &got)
		agent.Close()
		worker.Close()
	}
	if !bytes.Equal(got.data, want) || got.lost != 0 {
		t.Fatalf("got %d bytes with %d lost, want the %d that were sent", len(got.data), got.lost, len(want))
	}
	return links
}

func random(size int) []byte {
	b := make([]byte, size)
	rand.Read(b)
	return b
}

func TestLink_ResumesAfterALostFrame(t *testing.T) {
	t.Parallel()
	var frames atomic.Int64
	links := transfer(t, random(3*keep+17), func(frame []byte) [][]byte {
		if len(frame) > 1000 && frames.Add(1) == 40 {
			return nil
		}
		return [][]byte{frame}
	})
	if links < 2 {
		t.Errorf("the transfer took %d links, want a second after the loss", links)
	}
}

func TestLink_IgnoresForgedAndReplayedFrames(t *testing.T) {
	t.Parallel()
	transfer(t, random(lead), func(frame []byte) [][]byte {
		forged := bytes.Clone(frame)
		forged[len(forged)/2] ^= 1
		return [][]byte{forged, frame, bytes.Clone(frame)}
	})
}

func TestLink_HidesTheBytes(t *testing.T) {
	t.Parallel()
	secret := []byte("a line of the job's output")
	transfer(t, secret, func(frame []byte) [][]byte {
		if bytes.Contains(frame, secret) {
			t.Error("a frame holds the output in the clear")
		}
		return [][]byte{frame}
	})
}

func TestDial_RefusesAWorkerOfAnotherFleet(t *testing.T) {
	t.Parallel()
	agent, worker, err := connect(testContext(t), wire.GenerateKey(), wire.GenerateKey(), nil)
	worker.Close()
	if err == nil {
		agent.Close()
		t.Fatal("Dial took the accept of an uncertified worker")
	}
}

func TestLink_EndsWhenThePeerFallsSilent(t *testing.T) {
	t.Parallel()
	root := wire.GenerateKey()
	agent, worker, err := connect(testContext(t), root, root, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()
	defer worker.Close()
	agent.stop(errors.New("killed")) // with no goodbye
	<-worker.Done()
	if got := context.Cause(worker.ctx); !errors.Is(got, ErrSilent) {
		t.Errorf("the link ended with %v, want %v", got, ErrSilent)
	}
}

func TestSpool_WithNoHoldKeepsTheEndAndTellsOfTheGap(t *testing.T) {
	t.Parallel()
	var spool Spool
	all := random(2*keep + 5)
	_, _ = spool.WriteAt(all[:10], 0)
	_, _ = spool.WriteAt(all, 0) // a replay of what it has, then more
	spool.Close()

	var got recorder
	for buf := make([]byte, maxChunk); ; {
		n, at, err := spool.read(buf, got.next)
		if err != nil {
			break
		}
		_, _ = got.WriteAt(buf[:n], at)
	}
	if want := int64(len(all)-keep) / blockBytes * blockBytes; got.lost != want || !bytes.Equal(got.data, all[want:]) {
		t.Errorf("read %d bytes with %d lost, want the last %d with %d lost", len(got.data), got.lost, int64(len(all))-want, want)
	}
}
