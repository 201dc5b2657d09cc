package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Approvals answers what extensions ask for.
type Approvals struct{ fleet *Fleet }

func (a Approvals) registry() extension.Registry {
	return extension.Registry{Store: a.fleet.conn.Extensions(), Trust: a.fleet.identity.Trust}
}

// Questions lists what has been asked of the operators, decided or not.
func (a Approvals) Questions(ctx context.Context) ([]extension.Question, error) {
	return a.registry().Questions(ctx)
}

// Question finds one by its whole id.
func (a Approvals) Question(ctx context.Context, id string) (extension.Question, error) {
	questions, err := a.Questions(ctx)
	for _, q := range questions {
		if q.ID == id {
			return q, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("there is no approval %.40q; its build may have been replaced, and `yardctl approvals --all` shows what there is", id)
	}
	return extension.Question{}, err
}

// Decide answers a question with audit.OpApprove, OpReject or OpRevoke, and audits that.
func (a Approvals) Decide(ctx context.Context, q extension.Question, decision wire.Op) error {
	if err := a.registry().Decide(ctx, q, decision == audit.OpApprove, a.fleet.identity.Signer); err != nil {
		return err
	}
	r := audit.Record{
		Time: time.Now(), Tenant: q.Tenant, Agent: q.Agent, Key: a.fleet.identity.Record.Key.String(), ByOperator: true, Operator: a.fleet.identity.Record.Name,
		Op: decision, Extension: q.Name, ExtensionHash: q.Hash, Command: q.Asks, Request: q.Request, Status: wire.StatusCompleted,
	}
	if err := a.fleet.conn.AuditTrail().Append(ctx, q.Tenant, q.Agent, r.Line()); err != nil {
		return fmt.Errorf("the decision holds, but is not in the audit: %w", err)
	}
	return nil
}
