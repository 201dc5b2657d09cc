// Package sandbox is the providers.Sandbox of every back end that runs the
// guest. Such a back end supplies only a connection.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ErrIncompatible says that the guest is too old or too new for this worker.
var ErrIncompatible = client.ErrIncompatible

// Options describe the sandbox at the other end of a connection.
type Options struct {
	Handle providers.Handle
	// Name is what GuestOf knows the sandbox by. Empty means Handle, which is not enough where each state directory has its own.
	Name       string
	Created    bool
	Image      string
	Volume     *providers.Volume
	Generation uint64
	// Timeout is how long the guest has to answer.
	Timeout time.Duration
	Site    program.Site
	// Egress is the Ref's, if the sandbox has a loopback interface of its own.
	Egress *providers.Egress

	// Observe, if set, is called after each job, and returns what the back end
	// has measured from outside.
	Observe func(seq uint64) []wire.Notice
	// DeniesNamespaces says that no job can make one, so that a failure to is explained.
	DeniesNamespaces bool
	// Intact, if set, reports whether the volume is still there. It must be quick.
	Intact func() bool

	// Prove, if set, signs the nonce of a guest that jobs could connect to as well.
	Prove func(nonce [32]byte) []byte
	// MemoryMB is set if the guest shares a memory limit with its jobs, and so reports their kills.
	MemoryMB int64
	// DiedOfMemory, if set, reports whether the whole sandbox has been killed at that limit.
	DiedOfMemory func(context.Context) bool
}

type sandbox struct {
	guest   *client.Client
	options Options
	surveys uint64
}

// Attach returns the Sandbox behind conn, which it owns even if it fails.
func Attach(ctx context.Context, conn io.ReadWriteCloser, options Options) (providers.Sandbox, error) {
	bounded, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	guest, err := client.Attach(bounded, conn, options.Generation, options.Prove)
	if err == nil && !options.Site.UseImage(guest.Image()) {
		_ = guest.Close()
		return nil, fmt.Errorf("%w, or was started for another kind of root", ErrIncompatible)
	}
	if e := options.Egress; err == nil && e != nil {
		if err = useBroker(bounded, guest, &options.Site, e); err != nil {
			_ = guest.Close()
		}
	}
	switch {
	case err == nil:
		remember(cmp.Or(options.Name, string(options.Handle)), guest)
		return &sandbox{guest: guest, options: options}, nil
	case errors.Is(err, client.ErrSuperseded):
		return nil, providers.ErrSuperseded
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return nil, fmt.Errorf("%w within %v", providers.ErrUnresponsive, options.Timeout)
	}
	return nil, err
}

func (s *sandbox) Info() providers.Info {
	return providers.Info{
		Handle: s.options.Handle, Boot: s.guest.Boot(), Created: s.options.Created, Volume: s.options.Volume,
		Processes: s.guest.Processes, Surveyor: s, Image: s.options.Image,
	}
}

func (s *sandbox) Close() error { return s.guest.Close() }

// Lost also lets go of a guest whose volume has been removed from under it.
func (s *sandbox) Lost() <-chan struct{} {
	if s.options.Intact != nil && !s.options.Intact() {
		_ = s.Close()
	}
	return s.guest.Lost()
}

func (s *sandbox) Run(ctx context.Context, job providers.Job) (providers.Exit, error) {
	p, err := s.options.Site.For(job.Request)
	if err == nil && !s.guest.Runs(&p) {
		err, p = olderGuest(job.Request), stream.Program{}
	}
	if err != nil && !job.Collect {
		return providers.Exit{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInternal)}, nil
	}
	if p.File != nil && !s.guest.Syncs() {
		if refusal := adaptToOlderGuest(job); refusal != nil {
			return providers.Exit{Status: wire.StatusRefused, Error: refusal}, nil
		}
	}
	if job.Fresh && s.guest.MayHold(ctx, job.Seq) {
		return providers.Exit{}, cmp.Or(ctx.Err(), providers.ErrForgotten)
	}
	if job.Request.Op.RunsCode() {
		p.Home, p.LogRoom = s.options.Site.Home, job.KeptOutputBytes
	}
	stderr := &namespaceWatcher{to: job.Stderr}
	began, displays := time.Now(), &displayBuffer{awaitRoom: job.AwaitDisplayRoom}
	ended, err := s.guest.Run(ctx, client.Job{
		Seq: job.Seq, Program: p, Timeout: job.Timeout, Cancel: job.Cancel, Collect: job.Collect,
		Input: job.Input, Stdout: job.Stdout, Stderr: stderr,
		Name: program.NameOf(job.ID), Aside: job.Request.Concurrent(), Keep: job.Unsettled, Started: job.Started, Displays: displays,
	})
	if errors.Is(err, client.ErrForgotten) {
		return providers.Exit{}, providers.ErrForgotten
	} else if err != nil {
		if ctx.Err() != nil || s.options.DiedOfMemory == nil || !s.options.DiedOfMemory(ctx) {
			return providers.Exit{}, err
		}
		const killed = 128 + 9
		ended = stream.Exit{Status: wire.StatusCompleted, Code: killed, OutOfMemory: true, Nanos: int64(time.Since(began))}
	}

	exit := providers.Exit{
		Status: ended.Status, Code: ended.Code, Error: ended.Error,
		Unstarted: ended.Unstarted, Duration: time.Duration(ended.Nanos),
	}
	if ended.Lacking && p.Needs != "" {
		exit.Status, exit.Error = wire.StatusRefused, wire.Errorf(wire.CodeCapabilityUnsupported, "the sandbox's image has no %.80q on its PATH", p.Needs)
	}
	if job.Request.Op == wire.OpGet {
		exit.File = ended.File
	}
	if s.options.Observe != nil && !job.Request.Op.Controls() {
		exit.Notices = s.options.Observe(job.Seq)
	}
	if ended.OutOfMemory && s.options.MemoryMB > 0 {
		exit.Notices = append(exit.Notices, OutOfMemory(s.options.MemoryMB))
	}
	if stderr.seen && s.options.DeniesNamespaces {
		exit.Notices = append(exit.Notices, namespacesDenied)
	}
	if ended.Skipped > 0 && exit.File != nil {
		exit.Notices = append(exit.Notices, wire.SpecialFilesSkipped(ended.Skipped))
	}
	if ended.OutputCut {
		exit.Notices = append(exit.Notices, program.OutputCut)
	}
	if job.Request.Context != "" {
		exit.Outputs, exit.Exception = parseDisplays(displays.data)
		exit.Notices = append(exit.Notices, resets(job.Request, ended)...)
	}
	if refusal := cellRefusal(job.Request, exit.Outputs); refusal != nil {
		return providers.Exit{Status: wire.StatusRefused, Error: refusal, Notices: exit.Notices}, nil
	}
	if job.Request.Op == wire.OpInstall && wasKilled(exit) {
		exit.Notices = append(exit.Notices, program.InstallIncomplete)
	}
	return exit, nil
}

func wasKilled(exit providers.Exit) bool {
	const firstSignal, lastSignal = 128 + 1, 128 + 64
	stopped := exit.Status == wire.StatusTimedOut || exit.Status == wire.StatusCancelled
	return stopped && !exit.Unstarted || exit.Code >= firstSignal && exit.Code <= lastSignal
}
