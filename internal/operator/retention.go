package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// SetRetention changes those that are not zero, deletes what is older, and returns the fleet's retention as it is then.
func SetRetention(ctx context.Context, f *Fleet, keep queue.Retention) (queue.Retention, error) {
	if err := f.conn.Streams().SetRetention(ctx, keep); err != nil {
		return queue.Retention{}, err
	}
	return f.conn.Streams().Retention(ctx)
}

// RetentionLosses says, for each retention that keep would shorten, what that deletes.
func RetentionLosses(ctx context.Context, f *Fleet, keep queue.Retention) ([]string, error) {
	if err := keep.Check(); err != nil {
		return nil, err
	}
	current, err := f.conn.Streams().Retention(ctx)
	if err != nil {
		return nil, err
	}
	var losses []string
	for _, kind := range []struct {
		name      string
		from, to  time.Duration
		olderThan func(context.Context, time.Duration) (queue.Loss, error)
	}{
		{"audit records", current.Audit, keep.Audit, f.conn.Streams().AuditOlderThan},
		{"results", current.Results, keep.Results, f.conn.Streams().ResultsOlderThan},
	} {
		if kind.to == 0 || kind.from != 0 && kind.to >= kind.from {
			continue
		}
		loss, err := kind.olderThan(ctx, kind.to)
		if err != nil {
			return nil, err
		}
		line := fmt.Sprintf("Keeping %s for %s deletes %d of them now, of all tenants", kind.name, duration.FormatAge(kind.to), loss.Count)
		if loss.Count > 0 {
			line += fmt.Sprintf(", from %s to %s", loss.Oldest.Local().Format(time.DateTime), loss.Newest.Local().Format(time.DateTime))
		}
		losses = append(losses, line+".")
	}
	return losses, nil
}
