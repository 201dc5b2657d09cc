package job

import (
	"testing"
	"testing/synctest"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

func TestDrain_EndsThoughJobsKeepComing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var pins Pins
		endFirst, _ := pins.add()
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			pins.Drain(t.Context())
		}()
		synctest.Wait()
		endSecond, ok := pins.add()
		if !ok {
			t.Error("a job had to wait behind the first")
		}
		endFirst()
		synctest.Wait()
		if _, ok := pins.add(); ok || event.Closed(drained) {
			t.Errorf("with the second still running: a third may start = %v, drained = %v; want neither", ok, event.Closed(drained))
		}
		endSecond()
		<-drained
	})
}
