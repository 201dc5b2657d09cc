package client

import (
	"io"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Options say where and how an Action is done. The zero value is fine.
type Options struct {
	// Profile is the fleet's default if empty, and Session is "default". A request that exports,
	// imports or removes a snapshot has a session of its own if it names none.
	Profile, Session string
	// User is the end user acted for, whose sessions no other user sees.
	User   string
	Groups []string

	// ID makes the request idempotent: the same ID in the same session gets the
	// first result, marked Repeated, and runs nothing. A retry may change its time
	// limits and RetrySafe; any other change is an id_conflict. Empty means a new one.
	ID string
	// Timeout and Policy can only narrow the profile's.
	Timeout time.Duration
	Policy  *wire.Policy
	// StartWithin is how long the request may wait for its turn. Zero means 10 minutes,
	// not counting the wait behind its own session's work, and 12 hours in all.
	StartWithin time.Duration
	// Ahead is how many requests the caller has under way in any session. Each adds an hour to the default StartWithin.
	Ahead int
	// RetrySafe lets the job run again if its sandbox is lost while it runs.
	RetrySafe bool
	// Existing has the request refused with not_found, where it would make a new sandbox.
	Existing bool
	// Detach makes Do return once the request is accepted. Input must then fit in the request.
	Detach bool

	// Image is what the session's sandbox is made from, if the profile permits it. A session keeps
	// the one that it was made with, so later requests may leave it out, and cannot name another.
	Image string
	// From is a snapshot that the session is made from, with its files and its image. It lasts as Image does.
	From string
	// Mounts are snapshots whose workspaces the session sees, read-only. They last as Image does.
	Mounts []wire.Mount
	// As is the Unix user in the sandbox, by name or uid. It needs a profile with a writable root.
	As string

	// Anywhere has a file operation follow a symlink out of the workspace, describe owners, and reach the
	// host's files where a profile has no isolation. Other paths outside the workspace, and ~, work without it.
	Anywhere bool
	// Force lets the Get of a folder replace local files that are newer, or were changed since they were copied.
	// With Delete it also removes those, and git's hooks and settings.
	Force bool
	// Exclude has patterns, as in .gitignore, for what the Put or Get of a folder neither copies nor deletes.
	Exclude []string
	// Delete has the Put or Get of a folder remove from its destination what the source lacks.
	Delete bool

	// Background frees the session's turn once the command or code has started, and Do returns
	// about then. With no Stdin, the job's stays open for Task.Write.
	Background bool
	// Context names a shell that keeps its folder and variables from one command to the next, or a Python or Node
	// interpreter that keeps those of Code. Result.Outputs then holds the last expression's value, and any figures and tables.
	Context string

	// Env and Cwd are for commands and code.
	Env map[string]string
	Cwd string
	// Stdin is empty if nil. A Read that is blocked when the job ends is left so.
	Stdin io.Reader
	// Stdout and Stderr, if set, get all of the output as it comes, whatever its
	// size; a slow one slows the job. They may be called at the same time. If they
	// miss any all the same, the error has wire.CodeOutputLost.
	Stdout, Stderr io.Writer
	// Progress, if set, is told what holds the job up, such as the pull of an image, an outage or a node that is down.
	Progress func(message string)
	// Transferred, if set, is told how much of a large transfer has gone. The total of a Get or an Export is zero.
	Transferred func(done, total int64)
}

// DefaultSession is the session of a request that names none.
const DefaultSession = "default"
