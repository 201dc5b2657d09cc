package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// remembered is how many of the latest records, at least, a repeat is looked for among.
const remembered = 1 << 18

// A Search picks audit records. A zero time sets no bound.
type Search struct {
	Whose
	Since, Until time.Time
	// Follow goes on with new records until the context ends.
	Follow bool
}

// Audit visits each record once, in the order in which they were stored.
func Audit(ctx context.Context, f *Fleet, s Search, visit func(r *audit.Record, line []byte)) error {
	if err := queue.CheckName(s.Agent); s.Agent != "" && err != nil {
		return err
	}
	if _, err := wasRemoved(ctx, f, s.Tenant); s.Tenant != "" && err != nil {
		return err
	}
	since := s.Since
	if !since.IsZero() {
		since = since.Add(-wire.MaxClockSkew) // records carry a worker's time, and the stream a server's
	}
	var earlier map[string]bool
	seen := map[string]bool{}
	return f.conn.AuditTrail().Read(ctx, cmp.Or(s.Tenant, "*"), cmp.Or(s.Agent, "*"), since, s.Follow, func(line []byte) {
		var r audit.Record
		if json.Unmarshal(line, &r) != nil || r.Time.Before(s.Since) || !s.Until.IsZero() && !r.Time.Before(s.Until) {
			return
		}
		name := string(line)
		if r.Result != 0 {
			name = fmt.Sprint(r.Tenant, r.Request, r.Result) // a new stream uses the same sequences again
		}
		if seen[name] || earlier[name] {
			return
		}
		seen[name] = true
		if len(seen) == remembered {
			earlier, seen = seen, map[string]bool{}
		}
		visit(&r, line)
	})
}
