// Package op has what each operation does on a worker: a row in the table, and a file if it is more than a job for the sandbox.
package op

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A row says how the worker serves one operation. The zero row is the strictest:
// the request goes to the sandbox in its turn, under every quota and limit.
type row struct {
	traits traits
	// vary, if set, changes the traits by what a request asks.
	vary func(*wire.ExecutionRequest, *traits)
	// start returns the operation for one job. Nil means newSandboxJob.
	start func(*job.Job) job.Operation
	// query is set instead of all that for what any worker answers, outside the log.
	query func(context.Context, *job.Services, *admission.Request) (*wire.Result, error)
}

type traits = schedule.Traits

var table = map[wire.Op]row{
	wire.OpRun:     {},
	wire.OpCode:    {},
	wire.OpInstall: {},

	wire.OpPut:    {},
	wire.OpGet:    {traits: traits{FreesDisk: true, NeedsWorker: true}},
	wire.OpList:   {traits: traits{FreesDisk: true, Brief: true}},
	wire.OpStat:   {traits: traits{FreesDisk: true, Brief: true}},
	wire.OpMkdir:  {},
	wire.OpMove:   {},
	wire.OpEdit:   {},
	wire.OpRemove: {traits: traits{FreesDisk: true, Brief: true}},

	wire.OpShell:   {traits: traits{Order: schedule.OutOfTurn}},
	wire.OpForward: {traits: traits{Order: schedule.OutOfTurn, Sandbox: schedule.ExistingSandbox, Tunnels: true}},

	wire.OpSignal: controlRow(traits{StopsWork: true, FreesDisk: true, Brief: true}),
	wire.OpWrite:  controlRow(traits{}),
	wire.OpResize: controlRow(traits{}),
	wire.OpLogs:   controlRow(traits{FreesDisk: true, ReadsResult: true}),

	wire.OpPromote:    {traits: traits{Sandbox: schedule.ExistingSandbox, NeedsWorker: true}, start: newPromote},
	wire.OpInvoke:     {traits: traits{Sandbox: schedule.NoSandbox, NeedsWorker: true}, start: newInvoke},
	wire.OpExtensions: {query: listExtensions},

	wire.OpCredential: {
		traits: traits{Order: schedule.OutOfTurn, Sandbox: schedule.NoSandbox, Uncounted: true, FreesDisk: true, SetsCredential: true},
		vary:   varyCredential, start: newCredential,
	},

	wire.OpSnapshot:       {traits: traits{Sandbox: schedule.NoSandbox, FreesDisk: true, NeedsWorker: true, AtRest: true}, start: newCapture},
	wire.OpFork:           {traits: traits{Sandbox: schedule.NoSandbox, Uncounted: true, SetsFiles: true}, start: newFork},
	wire.OpRestore:        {traits: traits{Sandbox: schedule.NoSandbox, FreesDisk: true, NeedsWorker: true, SetsFiles: true}, start: newRestore},
	wire.OpRemoveSnapshot: {traits: traits{Sandbox: schedule.NoSandbox, Uncounted: true, StopsWork: true, Apart: true}, start: newRemoval},
	wire.OpExport:         {traits: traits{Sandbox: schedule.NoSandbox, NeedsWorker: true, Apart: true}, start: newExport},
	wire.OpImport:         {traits: traits{Sandbox: schedule.NoSandbox, NeedsWorker: true, Apart: true}, start: newImport},
	wire.OpSnapshots:      {query: listSnapshots},

	wire.OpJobs:     atOnce(listJobs),
	wire.OpKeep:     {traits: traits{Order: schedule.OutOfTurn, Sandbox: schedule.NoSandbox, SetsLifetime: true}, vary: varyKeep, start: newKeep},
	wire.OpCancel:   atOnce(cancel),
	wire.OpDestroy:  {traits: traits{Sandbox: schedule.NoSandbox, Uncounted: true, StopsWork: true, Destroys: true}, start: newDestroy},
	wire.OpSessions: {query: listSessions},
}

func rowOf(r *admission.Request) row {
	row := table[r.Heading.Op]
	switch {
	case r.Body == nil: // all that can be done for it is to collect what an earlier owner started
		row.traits.Order = schedule.InTurn
	case r.Body.DryRun:
		return atOnce(passDryRun)
	case r.Body.Background:
		row.traits.Order = schedule.UntilStarted
	case row.vary != nil:
		row.vary(r.Body, &row.traits)
	}
	return row
}

// TraitsOf says how the worker treats a request.
func TraitsOf(r *admission.Request) schedule.Traits { return rowOf(r).traits }

// Start returns the operation that carries a job out.
func Start(j *job.Job) job.Operation {
	if start := rowOf(j.Request).start; start != nil {
		return start(j)
	}
	return newSandboxJob(j)
}

// Query answers an admitted query.
func Query(ctx context.Context, services *job.Services, r *admission.Request) (*wire.Result, error) {
	return rowOf(r).query(ctx, services, r)
}

func completed() *wire.Result { return &wire.Result{Status: wire.StatusCompleted} }
