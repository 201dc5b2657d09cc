package client

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Create makes the session's sandbox now. When its lifetime ends, its jobs are
// cancelled and it is destroyed, or paused if the terms say so.
//
// If the terms narrow the network, the session runs nothing without that network until
// its next Create or Destroy, also if this one is refused or its sandbox has ended.
func Create(terms wire.Terms, lifetime time.Duration) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpKeep, Terms: &terms, Lifetime: wire.MillisOf(lifetime)}}
}

// Keep gives a sandbox a new lifetime, counted from now, and so resumes one
// that is paused. Like Extend and Pause, it does not wait for a job that is
// running, and the session's later requests wait for it.
func Keep(lifetime time.Duration) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpKeep, Lifetime: wire.MillisOf(lifetime)}}
}

// Extend is Keep, except that it never shortens a lifetime, also one that a Pause
// has interrupted. A sandbox that has no end keeps having none.
func Extend(lifetime time.Duration) Action {
	action := Keep(lifetime)
	action.request.Extend = true
	return action
}

// Pause cancels a sandbox's jobs and stops it. It keeps its files, and refuses work until a Keep.
func Pause() Action { return Action{request: wire.ExecutionRequest{Op: wire.OpKeep, Pause: true}} }
