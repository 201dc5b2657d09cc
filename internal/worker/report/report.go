// Package report signs and stores results, and tells the audit, the log, the metrics and the trace of them.
package report

import (
	"context"
	"slices"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// inlineOutputBytes of a cell's outputs fit in its result, beside both streams. More are stored in parts.
const inlineOutputBytes, partBytes = 128 << 10, 768 << 10

// A Reporter has what all of one worker's reports need.
type Reporter struct {
	Node    string
	Signer  wire.Signer
	Trust   *wire.Trust
	Slots   admission.Slots
	Auditor *Auditor
	Metrics *Metrics
	Tracer  trace.Tracer
	Log     zerolog.Logger
}

// A Report tells what became of one request. It is safe for concurrent use.
type Report struct {
	reporter *Reporter
	request  *admission.Request
	hold     func() (release func())
	span     func() trace.Span
}

// For starts the report of a request. hold must keep its entry coming round until
// release is called, so that a crash loses no audit record. A query needs none.
func (r *Reporter) For(request *admission.Request, hold func() (release func())) Report {
	return Report{reporter: r, request: request, hold: hold, span: lazySpan(r.Tracer, request)}
}

// With returns the same report, of a copy of its request.
func (r Report) With(request *admission.Request) Report {
	r.request = request
	return r
}

// Store signs a result and writes it, if the slot still holds prior. It returns what the slot holds now, and whether
// that is this result. Only the write that wins is logged and counted, however often a request is delivered.
func (r Report) Store(ctx context.Context, prior queue.State, result *wire.Result) (queue.State, bool, error) {
	if err := r.storeOutputs(ctx, result); err != nil {
		return prior, false, err
	}
	release := r.hold()
	state, won, err := r.reporter.Slots.Swap(ctx, r.request.Place, r.request.Slot, prior, queue.State{Result: r.Seal(result)})
	if !won {
		r.AuditAgain(state) // its writer may have died, and across a partition a write of ours can be stored and yet be refused
		release()
		return state, false, err
	}
	r.logRefusal(result)
	r.reporter.Metrics.count(r.request, result)
	endSpan(r.span(), r.request, result)
	r.reporter.Auditor.result(r.request, result, state, release)
	return state, true, nil
}

// StoreIfUnclaimed reports false if the request has been claimed, and so still needs a result.
// One that may have run before a restore is interrupted, whatever the result says.
func (r Report) StoreIfUnclaimed(ctx context.Context, result *wire.Result) (settled bool, err error) {
	lost := &wire.Result{Status: wire.StatusInterrupted, Error: queue.ErrLost}
	if r.request.Lost {
		result = lost
	}
	state, _, err := r.Store(ctx, queue.State{}, result)
	if err == nil && r.request.RestoredIn(state) {
		state, _, err = r.Store(ctx, state, lost)
	}
	return err == nil && !r.request.NeedsResult(state), err
}

// RefuseQuery signs the refusal of a query. It is not stored, and only a denial is audited.
func (r Report) RefuseQuery(why *wire.Error) []byte {
	result := admission.Refused(why)
	r.logRefusal(result)
	if why.Code == wire.CodePermissionDenied {
		r.reporter.Auditor.result(r.request, result, queue.State{}, nil)
	}
	return r.Seal(result)
}

// ResultIn returns the result that a slot holds, if it is this request's.
func (r Report) ResultIn(state queue.State) *wire.Result {
	result, err := state.OpenResult(r.reporter.Trust)
	if err != nil || result.Request != r.request.Hash {
		return nil
	}
	return result
}

// AuditAgain records the request's result, if the slot holds one that may not have been recorded. Readers drop repeats.
func (r Report) AuditAgain(state queue.State) {
	if result := r.ResultIn(state); result != nil {
		r.reporter.Auditor.result(r.request, result, state, r.hold())
	}
}

// Progress signs a message for whoever waits for the result.
func (r Report) Progress(message string) []byte {
	return (&wire.Progress{Scope: r.request.Place.Scope, ID: r.request.ID, Message: message}).Seal(r.reporter.Signer)
}

// StartSpan starts the span of one part of the request's job.
func (r Report) StartSpan(name string) trace.Span {
	_, span := r.reporter.Tracer.Start(trace.ContextWithSpan(context.Background(), r.span()), name)
	return span
}

// EndSpan ends the request's span, if no result has: a successor is to store that.
func (r Report) EndSpan() { r.span().End() }

// Seal signs a result as the answer to the request.
func (r Report) Seal(result *wire.Result) []byte {
	request := r.request
	result.Scope, result.ID, result.Request, result.Origin, result.Worker = request.Place.Scope, request.ID, request.Hash, request.Origin, r.reporter.Node
	return result.Seal(r.reporter.Signer)
}

func (r Report) storeOutputs(ctx context.Context, result *wire.Result) error {
	if len(result.Outputs) == 0 {
		return nil
	}
	whole := wire.Marshal(wire.Displays{Outputs: result.Outputs})
	if len(whole) <= inlineOutputBytes {
		return nil
	}
	for part := range slices.Chunk(whole, partBytes) {
		digest, err := r.reporter.Slots.PutPart(ctx, r.request.Place, part)
		if err != nil {
			return err
		}
		result.Outputs, result.OutputParts = nil, append(result.OutputParts, digest)
	}
	return nil
}

func (r Report) logRefusal(result *wire.Result) {
	request, log := r.request, r.reporter.Log
	switch {
	case result.Status != wire.StatusRefused:
	case result.Error.Code == wire.CodePermissionDenied && request.Key != nil:
		audit.Refusal(log, audit.Worker, request.Key, request.Heading, result.Error)
	default: // the message is left out: it may quote the request
		log.Info().Str("event", "refused").Str("code", string(result.Error.Code)).
			Str("tenant", request.Place.Tenant).Str("agent", request.Place.Agent).Uint64("seq", request.Seq).Msg("refused a request")
	}
}
