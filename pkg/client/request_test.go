package client

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

func TestPersist_TellsOfAnOutageAndNotOfItsOwnSuspension(t *testing.T) {
	t.Parallel()
	c, err := Connect(t.Context(), Config{Credentials: testfleet.Start(t).Agent("ada").Path})
	testfleet.Check(t, err)
	defer c.Close()
	for name, test := range map[string]struct {
		failedTries []time.Duration
		messages    int
	}{
		"a short suspension": {[]time.Duration{5 * time.Second}, 0},
		"a long suspension":  {[]time.Duration{time.Hour, 0}, 0},
		"a silent fleet":     {[]time.Duration{2 * time.Second, 2 * time.Second}, 2},
		"a fleet that fails": {make([]time.Duration, newsAfter/retryPause+1), 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			var told []string
			r, tries := &request{client: c, progress: &progress{show: func(message string) { told = append(told, message) }}}, test.failedTries
			err := r.persist(t.Context(), func() error {
				if len(tries) == 0 {
					return nil
				}
				time.Sleep(tries[0])
				tries = tries[1:]
				return context.DeadlineExceeded
			})
			if err != nil || len(told) != test.messages {
				t.Errorf("after %s the caller was told %q, with the error %v; want %d messages", name, told, err, test.messages)
			}
		})
	}
}
