package sandbox

import "github.com/sandyard-project/sandyard/internal/fleet/queue"

// A State is where a session's sandbox is in its life. docs/architecture.md draws the changes between them.
type State int

// The states.
const (
	// Absent means that the session has no sandbox.
	Absent State = iota
	// Stopped has files, and no compute.
	Stopped
	// Detached is running as far as the record says, and this worker is not connected to it.
	Detached
	// Starting is being made, woken or connected to.
	Starting
	// Running is connected.
	Running
	// Stopping is being stopped or destroyed.
	Stopping
	// Abandoned could not be stopped. The next job takes it as it is, or a sweep has it tried again.
	Abandoned
)

// changing reports whether one goroutine is at work on the sandbox, and all others must wait.
func (s State) changing() bool { return s == Starting || s == Stopping }

// Asleep reports whether there is no compute to look after.
func (s State) Asleep() bool { return s == Absent || s == Stopped || s == Abandoned }

// stateOf returns the state of a sandbox that nobody is at work on.
func stateOf(record *queue.SandboxRecord, connection *Connection) State {
	switch {
	case connection != nil:
		return Running
	case record == nil:
		return Absent
	case record.NeedsStopping():
		return Detached
	}
	return Stopped
}
