package providers

import (
	"context"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Sandbox is a connection to the running compute of one scope.
type Sandbox interface {
	// Info is constant for the life of the Sandbox.
	Info() Info
	// Run carries out a job, and returns when the job's own process has ended,
	// whatever that left running. Any exit code is an Exit, with a nil error.
	//
	// Run is idempotent on Job.Seq for as long as Info.Boot is the same: if the
	// job has been started before, by any worker, Run replays what is kept of
	// its output, follows it, and returns its real Exit. That is held until a
	// later job starts; after that Run returns ErrForgotten.
	//
	// Runs overlap only for requests that are Concurrent, which a provider gets only
	// if its Capabilities say so. Such a job's Exit is held until Job.Unsettled leaves it out.
	//
	// Ending ctx lets go at once and leaves the job running. After any error
	// the worker closes the Sandbox, and may open it again to collect the job.
	Run(ctx context.Context, job Job) (Exit, error)
	// Lost is closed when the connection has ended. It may be nil if there is none to lose.
	// The worker calls it before each job, so a provider that would not hear of a stop can look then.
	Lost() <-chan struct{}
	// Close lets go of the sandbox and leaves it running.
	Close() error
}

// Info describes an open sandbox.
type Info struct {
	Handle Handle
	// Boot is a random name for this start of the compute.
	Boot string
	// Created says that this Open made a new, empty volume.
	Created bool
	// Image is the one that the sandbox runs, as a reference with its digest. It is empty if there is none.
	Image string
	// Volume is set if the volume is on the worker's own machine. The worker then
	// stops the sandbox if it uses up the free space there.
	Volume *Volume
	// Processes, if set, returns the short names of what jobs have left running, which a Stop would end.
	// They are few, short and printable, but jobs choose them. It fails if the sandbox cannot tell,
	// and if its context ends first the Sandbox may be Lost.
	Processes func(context.Context) ([]string, error)
	// Surveyor, if set, is the sandbox's own. It is here so that a wrapper passes it on: see SurveyorOf.
	Surveyor Surveyor
}

// A Volume says where a sandbox's files are on the worker's machine.
type Volume struct {
	// Disk is a path on their file system that outlasts the sandbox.
	Disk string
	// Folders hold the files. If the worker may not read them, it asks the Meter.
	Folders []string
	// Guest, if set, returns the pid from which all of the sandbox's processes descend,
	// or zero. Otherwise they are those whose /workspace is the first of Folders.
	Guest func() int
}

// A Job is a request that has passed the guard.
type Job struct {
	// Seq is the request's place in the log. It rises from one job in turn to the next.
	Seq uint64
	// Fresh says that the job has never been given to a sandbox. If this one has used Seq all the same, as after
	// a restore of the queue, Run starts nothing and returns ErrForgotten, and the worker picks a higher Seq.
	Fresh bool
	// ID is the request's, which is what another's Target names.
	ID string
	// Request has one of the operations in the provider's Capabilities.
	Request *wire.ExecutionRequest
	// Caller made the request.
	Caller Caller
	// As is as in Ref.
	As *Identity
	// Timeout is the effective one. When it passes, the sandbox kills this
	// job's processes and no others, even if no worker is connected.
	Timeout time.Duration
	// Cancel is closed to kill the job in the same way. If it is closed before
	// Run is called, a job that has not started never does.
	Cancel <-chan struct{}
	// Collect follows the job if it has been started, and never starts it.
	// Request may then hold no more than its Op.
	Collect bool

	// Input opens the job's input at an offset, which is above zero when an
	// earlier Run has delivered that much. Nil means empty. The reader may
	// block until it is closed, which Run does before it returns. A read error
	// is not an end of file: the job's stdin stays open.
	Input func(offset int64) io.ReadCloser
	// Stdout and Stderr take the output, at rising offsets within one Run. A
	// jump means that bytes were dropped while no worker was connected. They
	// may block, to slow the job down; they never fail or keep the slice, and
	// are not called after Run returns.
	Stdout, Stderr io.WriterAt
	// KeptOutputBytes is how much disk a sandbox that serves wire.OpLogs may use in all, to keep
	// output that is too long for a result. Zero keeps only that of background jobs.
	KeptOutputBytes int64
	// AwaitDisplayRoom, if set, is called before a cell's large displays are taken into memory. It may block.
	AwaitDisplayRoom func()

	// For a job that is Concurrent, Started is called once its process runs, which frees the
	// session's turn, and Unsettled lists the Seq of all such jobs that have no stored result.
	Started   func(pid int)
	Unsettled []uint64
}

// An Exit says how a job ended.
type Exit struct {
	// Status is completed, timed_out, cancelled, refused or failed.
	Status wire.Status
	// Code is the exit status: 128+N after signal N, 127 for a missing program.
	Code int
	// Error says why a job was refused or failed: a missing cwd, a missing file.
	Error *wire.Error
	// Unstarted says that nothing ran, because of Job.Cancel or Job.Collect.
	Unstarted bool
	Duration  time.Duration
	Notices   []wire.Notice
	// File describes what a get wrote to Stdout.
	File *wire.Content
	// Outputs are what a cell showed.
	Outputs []wire.Display
	// Exception is set if one ended a cell. It is within wire.MaxExceptionBytes.
	Exception *wire.Exception
}
