package schedule

// Traits say how the worker treats a request. The zero Traits are the strictest: the request takes
// its turn, needs a sandbox, counts against every quota, and is refused over a disk limit.
type Traits struct {
	Order   Order
	Sandbox SandboxNeed

	// Uncounted says that it needs no permit to run, from its tenant's quota or worker.concurrency.
	Uncounted bool
	// StopsWork says that no quota refuses it, since it ends work or keeps a sandbox from ending.
	StopsWork bool
	// FreesDisk allows it over a disk limit, and Brief lets it finish before a sandbox that is over one is stopped.
	FreesDisk, Brief bool

	// NeedsWorker says that a successor could not finish it, so a hand-over waits for it.
	NeedsWorker bool
	// ReadsResult says that it shows no more than a result would, so the back end is not asked whether the user may.
	ReadsResult bool
	// Tunnels says that its stdout carries connections, which are not stored.
	Tunnels bool

	// SetsLifetime says that all later requests wait for it, and that it is allowed while the sandbox is paused.
	SetsLifetime bool
	// PassesStart says that it does not wait for an earlier request to open a sandbox that exists.
	PassesStart bool
	// SetsCredential says that all later requests wait for it, that it waits for no job, and that it is allowed while the sandbox is paused.
	SetsCredential bool
	// AwaitsDestroy says that it is meant for what follows any earlier destroy.
	AwaitsDestroy bool
	// Destroys says that it ends the sandbox, whatever state that is in.
	Destroys bool
	// SetsFiles says that it gives the session a snapshot's files, so later requests do not pass it as they do others that need no sandbox.
	SetsFiles bool
	// AtRest says that it is allowed while the sandbox is paused, since it runs no job there.
	AtRest bool
	// Apart says that it has nothing to do with the session's sandbox, whose state therefore cannot refuse or cancel it.
	Apart bool
}

// An Order says what a request waits for, and what waits for it.
type Order int

// The orders.
const (
	// InTurn waits for the session's turn, and holds it until it has its result.
	InTurn Order = iota
	// UntilStarted holds the turn only until its job has started.
	UntilStarted
	// OutOfTurn lets earlier requests go first, until one of them is running or waits for capacity.
	OutOfTurn
	// WithTarget waits only for the job that it acts on.
	WithTarget
	// AtOnce is served as it is read, before the next entry is. It is never claimed.
	AtOnce
)

// TakesTurn reports whether the request waits for the session's turn.
func (o Order) TakesTurn() bool { return o == InTurn || o == UntilStarted }

// Concurrent reports whether its job runs beside the session's others.
func (o Order) Concurrent() bool { return o != InTurn }

// A SandboxNeed says what must be done to the session's sandbox before a request runs.
type SandboxNeed int

// The needs.
const (
	// FreshSandbox makes or wakes it, and replaces compute that was started under other settings.
	FreshSandbox SandboxNeed = iota
	// ExistingSandbox makes none, and takes one that is running as it is.
	ExistingSandbox
	// FirstSandbox makes one if the session has none, and otherwise needs nothing.
	FirstSandbox
	// NoSandbox needs none.
	NoSandbox
)
