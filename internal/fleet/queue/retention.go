package queue

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Retention says how long things are kept. Where it is asked for, zero asks for no change.
type Retention struct{ Results, Audit time.Duration }

// Retention returns the fleet's. If tenants differ, it gives the longest. Zero means for ever.
func (s Streams) Retention(ctx context.Context) (Retention, error) {
	audit, err := s.conn.js.Stream(ctx, streamAudit)
	if err != nil {
		return Retention{}, fmt.Errorf("read stream %s: %w", streamAudit, err)
	}
	streams, err := s.resultStreams(ctx)
	keep := Retention{Audit: audit.CachedInfo().Config.MaxAge, Results: resultAge}
	for i, stream := range streams {
		if i == 0 || longer(stream.Config.MaxAge, keep.Results) {
			keep.Results = stream.Config.MaxAge
		}
	}
	return keep, err
}

// longer compares the ages of two streams, of which zero keeps for ever.
func longer(age, than time.Duration) bool { return than != 0 && (age == 0 || age > than) }

// resultStreams describes each tenant's stream of claims and results.
func (s Streams) resultStreams(ctx context.Context) ([]*jetstream.StreamInfo, error) {
	var streams []*jetstream.StreamInfo
	list := s.conn.js.ListStreams(ctx, jetstream.WithStreamListSubject(prefixState+".>"))
	for info := range list.Info() {
		streams = append(streams, info)
	}
	if err := list.Err(); err != nil {
		return nil, fmt.Errorf("list the streams of results: %w", err)
	}
	return streams, nil
}

// A Loss counts what a shorter retention would delete now.
type Loss struct {
	Count          int
	Oldest, Newest time.Time
}

// AuditOlderThan counts the audit records that are past an age.
func (s Streams) AuditOlderThan(ctx context.Context, age time.Duration) (Loss, error) {
	var loss Loss
	err := s.conn.store.scan(ctx, streamAudit, prefixAudit+".>", 0, loss.counter(age, func(m stored) int { return bytes.Count(m.Data, []byte("\n")) }))
	return loss, err
}

// ResultsOlderThan counts the results of all tenants that are past an age.
func (s Streams) ResultsOlderThan(ctx context.Context, age time.Duration) (Loss, error) {
	var loss Loss
	streams, err := s.resultStreams(ctx)
	for _, stream := range streams {
		if err != nil {
			break
		}
		err = s.conn.store.each(ctx, stream.Config.Name, prefixState+".>", 0, loss.counter(age, func(m stored) int {
			if m.header().Get(headerKind) != "" {
				return 0
			}
			return 1
		}))
	}
	return loss, err
}

// counter returns a visitor that adds up the messages past an age, and stops at the first that is not.
func (l *Loss) counter(age time.Duration, count func(stored) int) func(stored) bool {
	before := time.Now().Add(-age)
	return func(m stored) bool {
		if !m.Time.Before(before) {
			return false
		}
		l.Count += count(m)
		if l.Oldest.IsZero() || m.Time.Before(l.Oldest) {
			l.Oldest = m.Time
		}
		if m.Time.After(l.Newest) {
			l.Newest = m.Time
		}
		return true
	}
}

// Check refuses a retention that would break a promise of the queue.
func (r Retention) Check() error {
	switch {
	case r.Results != 0 && r.Results < shortestResultAge:
		return errResultsTooYoung
	case r.Audit != 0 && r.Audit < time.Second:
		return fmt.Errorf("the audit must be kept for at least %v", time.Second)
	}
	return nil
}

var errResultsTooYoung = fmt.Errorf("a result must be kept for %v, or its request could run again", shortestResultAge)

// SetRetention is the only way to shorten one. The servers delete what is older at once.
func (s Streams) SetRetention(ctx context.Context, keep Retention) error {
	if err := keep.Check(); err != nil {
		return err
	}
	if keep.Audit != 0 {
		if err := s.setAge(ctx, streamAudit, keep.Audit); err != nil {
			return err
		}
	}
	if keep.Results == 0 {
		return nil
	}
	streams, err := s.resultStreams(ctx)
	for _, stream := range streams {
		if err == nil {
			err = s.setAge(ctx, stream.Config.Name, keep.Results)
		}
	}
	return err
}

func (s Streams) setAge(ctx context.Context, name string, age time.Duration) error {
	return s.conn.persist(ctx, "set the retention of stream "+name, func(ctx context.Context) error {
		stream, err := s.conn.js.Stream(ctx, name)
		if err != nil {
			return err
		}
		config := stream.CachedInfo().Config
		config.MaxAge, config.Duplicates = age, min(config.Duplicates, age)
		_, err = s.conn.js.UpdateStream(ctx, config)
		return err
	})
}

// shortestResultAge is how long a result must be kept: with its request still in the log, that would run again.
const shortestResultAge = LogAge + time.Hour

// PurgeResults removes a tenant's results that are older than age, whichever session they were of.
func (s Streams) PurgeResults(ctx context.Context, tenant string, age time.Duration) error {
	if age < shortestResultAge {
		return errResultsTooYoung
	}
	stream, err := s.conn.js.Stream(ctx, streamState(tenant))
	if err != nil {
		return err
	}
	before, last := time.Now().Add(-age), stream.CachedInfo().State.LastSeq
	if stream.CachedInfo().State.LastTime.After(before) {
		if last, err = s.conn.store.lastBefore(ctx, streamState(tenant), before); err != nil {
			return err
		}
	}
	return purgeBefore(ctx, stream, last+1)
}
