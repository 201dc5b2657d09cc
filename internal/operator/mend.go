package operator

import (
	"context"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const mendAtOnce = 16

// What has become of a record that did not verify.
const (
	Refused = "refused"
	Mended  = "mended"
	Dropped = "dropped"
)

// A RefusedRecord names its session by its scope, since nothing in it is believed.
type RefusedRecord struct {
	Tenant string `json:"tenant"`
	Agent  string `json:"agent"`
	Scope  string `json:"scope"`
	State  string `json:"state"`

	place queue.Place
}

func (s *Status) addRefused(refused []queue.Place) {
	if s.Refused = len(refused); s.Refused > 0 {
		s.problem("sessions whose records in NATS do not verify, and whose requests are refused: %d; "+
			"find out who could write to NATS, and run `yardctl sessions mend`", s.Refused)
	}
}

// RefusedRecords lists the sessions' records that do not verify.
func RefusedRecords(ctx context.Context, f *Fleet, whose Whose) ([]RefusedRecord, error) {
	places, err := f.conn.Catalog().Refused(ctx)
	records := []RefusedRecord{}
	for _, p := range places {
		if whose.covers(p.Tenant, p.Agent) {
			records = append(records, RefusedRecord{Tenant: p.Tenant, Agent: p.Agent, Scope: p.Scope.String(), State: Refused, place: p})
		}
	}
	return records, err
}

// Mend has the workers write records again from what they know, and sets the State of each. With force it drops the others.
func Mend(ctx context.Context, f *Fleet, records []RefusedRecord, force bool) error {
	workers, err := f.conn.Nodes().List(ctx)
	if err != nil {
		return err
	}
	var nodes []string
	for _, w := range workers {
		if w.Advert != nil && !w.Silent() {
			nodes = append(nodes, w.Node)
		}
	}
	all := pool.New().WithMaxGoroutines(mendAtOnce).WithErrors().WithFirstError()
	for i := range records {
		all.Go(func() error { return mend(ctx, f, &records[i], nodes, force) })
	}
	return all.Wait()
}

func mend(ctx context.Context, f *Fleet, r *RefusedRecord, nodes []string, force bool) error {
	mended, err := f.conn.Catalog().Mend(ctx, r.place, nodes)
	if mended {
		r.State = Mended
	}
	if mended || err != nil || !force {
		return err
	}
	if err := f.conn.Catalog().Drop(ctx, r.place); err != nil {
		return err
	}
	r.State = Dropped
	line := audit.Record{
		Time: time.Now(), Tenant: r.Tenant, Agent: r.Agent, Scope: r.Scope, Op: audit.OpRecordDropped, Status: wire.StatusCompleted,
		Key: f.identity.Record.Key.String(), ByOperator: true, Operator: f.identity.Record.Name,
	}
	return f.conn.AuditTrail().Append(ctx, r.Tenant, r.Agent, line.Line())
}
