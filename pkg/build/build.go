// Package build turns a Dockerfile into a snapshot.
//
// A build is a series of ordinary requests, so every rule of its profile holds. Each step that changes
// files runs in a session of its own, made from the snapshot of the step before. Those snapshots are the cache.
package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Options say what to build. Name and Context are required.
type Options struct {
	// Name is that of the shared snapshot in which the build ends.
	Name string
	// Context has the files that COPY and ADD read. For a folder, use that of an os.Root, or call Folder.
	Context fs.FS
	// Dockerfile and Ignore are by default the context's Dockerfile and .dockerignore.
	Dockerfile, Ignore io.Reader
	// Args are the values of the Dockerfile's ARGs.
	Args map[string]string
	// Target is the stage to build. Empty means the last.
	Target string
	// NoCache runs every step again.
	NoCache bool

	// Profile, User and Groups are those of every request, and Timeout lowers the profile's for each RUN.
	Profile, User string
	Groups        []string
	Timeout       time.Duration

	// Progress, if set, is told of each instruction, and of what holds one up.
	Progress func(message string)
	// Output, if set, gets what each RUN writes to either stream, as it comes.
	Output io.Writer
}

// An Error is the fault of one instruction.
type Error struct {
	Line int
	// Instruction is the start of its text. It is empty if that could not be read.
	Instruction string
	// Result is that of its job, if that ran and did not succeed.
	Result *client.Result
	Err    error
}

func (e *Error) Error() string {
	why := e.Err.Error()
	if refusal, ok := errors.AsType[*wire.Error](e.Err); ok {
		why = refusal.Message
	}
	if e.Instruction == "" {
		return fmt.Sprintf("line %d: %s", e.Line, why)
	}
	return fmt.Sprintf("line %d: %s: %s", e.Line, e.Instruction, why)
}

func (e *Error) Unwrap() error { return e.Err }

// Run builds a Dockerfile, and returns its snapshot. It reads all of the Dockerfile before it runs anything.
//
// If ctx ends, Run stops the step and removes its session before it returns. An error that belongs to a line is an *Error.
func Run(ctx context.Context, c *client.Client, o Options) (*client.Snapshot, error) {
	if o.Progress == nil {
		o.Progress = func(string) {}
	}
	if o.Context == nil {
		return nil, errors.New("a build needs a context")
	}
	if err := wire.ValidateSnapshotName(o.Name); err != nil {
		return nil, err
	}
	p, source, err := read(o)
	if err != nil {
		return nil, err
	}
	profile, err := findProfile(ctx, c, o.Profile)
	if err != nil {
		return nil, err
	}
	for _, name := range p.unusedArgs {
		o.Progress(fmt.Sprintf("no ARG has the name %q, so its value is not used", name))
	}
	b := &builder{Options: o, plan: p, source: source, sessions: newSessions(c, profile, o), built: map[*stage]*state{}}
	last, err := b.build(ctx, p.target)
	if err != nil {
		return nil, err
	}
	return b.sessions.publish(ctx, last.snapshot, o.Name, &last.config)
}

// NoticeStepFailed names the line of the job that a build's Result describes.
const NoticeStepFailed wire.NoticeCode = "step_failed"

// Result gives what Run returned the form of any request's result, as `submit build --json` prints it.
// After a RUN that failed, it is that job's.
func Result(snapshot *client.Snapshot, err error) *client.Result {
	failed, _ := errors.AsType[*Error](err)
	switch {
	case err == nil:
		return &client.Result{Status: wire.StatusCompleted, Snapshot: snapshot, Image: snapshot.Image}
	case errors.Is(err, context.Canceled):
		return &client.Result{Status: wire.StatusCancelled, ExitCode: client.NoExitCode}
	case failed != nil && failed.Result != nil:
		result := *failed.Result
		result.Notices = []wire.Notice{{Code: NoticeStepFailed, Message: failed.Error()}}
		return &result
	}
	why := *wire.AsError(err, wire.CodeInvalidRequest)
	if failed != nil {
		why.Message = failed.Error()
	}
	return &client.Result{Status: wire.StatusRefused, ExitCode: client.NoExitCode, Error: &why}
}

// findProfile refuses one that cannot build.
func findProfile(ctx context.Context, c *client.Client, name string) (wire.Profile, error) {
	profiles, byDefault, err := c.Profiles(ctx)
	if err != nil {
		return wire.Profile{}, err
	}
	name = cmp.Or(name, byDefault)
	i := slices.IndexFunc(profiles, func(p wire.Profile) bool { return p.Name == name })
	switch {
	case i < 0:
		return wire.Profile{}, wire.Errorf(wire.CodeInvalidRequest, "the fleet has no profile %.80q; `submit profiles` lists them", name)
	case !profiles[i].WritableRoot:
		return wire.Profile{}, wire.Errorf(wire.CodePermissionDenied,
			"a build needs a profile with policy.writable_root, and with its base image in policy.images; %q has no writable root", name)
	case profiles[i].Scope != wire.PerSession:
		return wire.Profile{}, wire.Errorf(wire.CodeCapabilityUnsupported, "a build needs a profile whose scope is %s, and that of %q is %s",
			wire.PerSession, name, profiles[i].Scope)
	}
	return profiles[i], nil
}
