package queue_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

func TestBootstrapUpgradesAnOlderStreamAndLeavesANewerOne(t *testing.T) {
	r := newRig(t)
	read := func() jetstream.StreamConfig {
		stream, err := r.js.Stream(t.Context(), "SY_AUDIT")
		check(t, err)
		return stream.CachedInfo().Config
	}
	current := read().Metadata["sandyard.layout"]

	for _, c := range []struct {
		layout, wantLayout string
		asked, wantAge     time.Duration
		wantDirect         bool
	}{
		{"0", current, 0, time.Hour, true},
		{current, current, 0, time.Hour, false},
		{current, current, 2 * time.Hour, 2 * time.Hour, false},
		{current, current, time.Minute, time.Hour, false},
		{"0", current, time.Minute, time.Hour, true},
		{"999", "999", 2 * time.Hour, time.Hour, false},
	} {
		config := read()
		config.Metadata, config.MaxAge, config.AllowDirect = map[string]string{"sandyard.layout": c.layout}, time.Hour, false
		_, err := r.js.UpdateStream(t.Context(), config)
		check(t, err)
		for range 2 {
			check(t, r.Admin.Bootstrap(r.ctx, queue.Retention{Audit: c.asked}))
			if got := read(); got.Metadata["sandyard.layout"] != c.wantLayout || got.MaxAge != c.wantAge || got.AllowDirect != c.wantDirect {
				t.Errorf("%+v: got the layout %v, the age %v and direct reads %v", c, got.Metadata, got.MaxAge, got.AllowDirect)
			}
		}
	}
}
