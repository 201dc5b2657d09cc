package job

import (
	"context"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Operation carries out one job, in the steps that the claim loop calls. An error from Answer or Prepare
// refuses the request if it is a *wire.Error. Any other makes the worker let go of the session.
type Operation interface {
	// Answer returns the result of a request that needs no claim, or nil.
	Answer(ctx context.Context) (*wire.Result, error)
	// Prepare is the last step before the claim, and may add to Job.Claim. It must change nothing that lasts.
	Prepare(ctx context.Context) error
	// Run does the work. It is called only under a stored claim and a fresh lease, and must not wait before it acts.
	Run(ctx context.Context) (Outcome, error)
	// Recover decides what follows for a claim that has no result, after a crash or a broken connection.
	Recover(ctx context.Context) (Outcome, error)
	// Complete adds what the job has printed to any result that is about to be stored.
	Complete(result *wire.Result)
	// Close frees what it holds.
	Close()
}

// An Outcome says which step comes next.
type Outcome struct {
	Next Step
	// Result is for Store.
	Result *wire.Result
}

// A Step is one of the claim loop's.
type Step int

// The steps.
const (
	// Store signs the result, and writes it over the claim.
	Store Step = iota
	// Prepare checks the request and gets what it needs, for a new attempt.
	Prepare
	// Claim writes Job.Claim.
	Claim
	// Run checks the lease, and calls Operation.Run.
	Run
	// Recover calls Operation.Recover.
	Recover
)

// Done is the outcome of a job that has its result.
func Done(result *wire.Result) Outcome { return Outcome{Next: Store, Result: result} }

// Interrupted is the outcome of a job of which nobody can tell how far it got.
func Interrupted(code wire.Code, why string) Outcome {
	e := wire.Errorf(code, "%s; it may have run in part or in full, so check its effects before you send it again", why)
	e.Retryable = false
	return Done(&wire.Result{Status: wire.StatusInterrupted, Error: e})
}

// Defaults has the safest form of each step but Run, for an Operation to embed.
type Defaults struct{}

// Answer has none.
func (Defaults) Answer(context.Context) (*wire.Result, error) { return nil, nil }

// Prepare does nothing.
func (Defaults) Prepare(context.Context) error { return nil }

// Recover never runs the job again.
func (Defaults) Recover(context.Context) (Outcome, error) {
	return Interrupted(wire.CodeSessionUnavailable, "the worker ended while it served the request"), nil
}

// Complete adds nothing.
func (Defaults) Complete(*wire.Result) {}

// Close does nothing.
func (Defaults) Close() {}
