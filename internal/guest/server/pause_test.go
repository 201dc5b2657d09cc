package server

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

func TestPause_LastsWhileItIsRenewedAndNoLonger(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var paused atomic.Bool
		p := &pauser{pause: func() (func(), error) { paused.Store(true); return func() { paused.Store(false) }, nil }}
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			p.serve(theirs, stream.NewFramer(theirs, stream.MaxRequestBytes))
		}()
		frames := stream.NewFramer(ours, stream.MaxReplyBytes)
		_, err := frames.Receive(&stream.Part{})
		for range 3 {
			time.Sleep(stream.PauseLease - time.Second)
			if err != nil || !paused.Load() {
				t.Fatalf("the pause has ended within its lease (%v)", err)
			}
			err = frames.Send(stream.Hold{}, nil)
		}
		time.Sleep(stream.PauseLease + time.Second)
		if paused.Load() || !p.mu.TryLock() {
			t.Fatal("the pause has outlasted its lease")
		}
		if said, _ := io.ReadAll(ours); len(said) > 0 {
			t.Errorf("the guest answered %q, as it does to a pause that has held", said)
		}
	})
}
