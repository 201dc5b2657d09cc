package op

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A promote is the promotion gate. Admission has shown that the caller owns the scope. The sandbox is asked for the
// file as for any get, which cannot leave the workspace. An intake holds it to the size ceiling, and package extension does the rest.
type promote struct{ *sandboxJob }

func newPromote(j *job.Job) job.Operation { return promote{newSandboxJob(j)} }

func (p promote) Run(ctx context.Context) (job.Outcome, error) {
	j := p.job
	if j.Request.Body == nil { // claimed by a newer worker
		return job.Interrupted(wire.CodeSessionUnavailable, "the worker ended during the promotion; promote the module again"), nil
	}
	in := &intake{ceiling: j.Services.Config.Extensions.MaxModuleMB << 20, stop: func() { j.Entry.Cancel(nil) }}
	name, _ := wire.WorkspacePath(j.Request.Body.Path) // it has been validated; a relative one would start in an image's working folder
	outcome, err := p.run(ctx, func(work *providers.Job) {
		work.Request, work.Stdout = &wire.ExecutionRequest{Op: wire.OpGet, Path: path.Join(wire.Workspace, name)}, in
	})
	if err != nil || outcome.Next != job.Store {
		return outcome, err
	}
	result, err := p.submit(ctx, in, outcome.Result)
	if why, refused := errors.AsType[*wire.Error](err); refused {
		return job.Done(admission.Refused(why)), nil
	}
	return job.Done(result), err
}

// submit turns the result of the get into the promotion's own.
func (p promote) submit(ctx context.Context, in *intake, got *wire.Result) (*wire.Result, error) {
	r, body := p.job.Request, p.job.Request.Body
	switch {
	case got.File != nil && got.File.Folder:
		return nil, wire.Errorf(wire.CodeInvalidRequest, "%.200q is a folder; name the module's file", body.Path)
	case in.over:
		return nil, wire.Errorf(wire.CodeTooLarge, "the module is over the limit of %d MiB (extensions.max_module_mb)", in.ceiling>>20)
	case got.Status != wire.StatusCompleted:
		return got, nil
	case r.Refusal != nil:
		return nil, r.Refusal
	case got.File == nil || got.File.Size != int64(len(in.module)):
		why := wire.Errorf(wire.CodeInternal, "the module did not arrive whole, and nothing was promoted")
		why.Retryable = true
		return &wire.Result{Status: wire.StatusFailed, Error: why}, nil
	}
	services := p.job.Services
	build, err := services.Registry.Promote(ctx, wire.Manifest{
		Tenant: r.Place.Tenant, Name: body.Extension, Requested: body.Requested, Description: body.Description, Agent: r.Place.Agent,
		User: body.User, Profile: body.Profile, Session: body.Session, Path: body.Path, Promoted: wire.InstantOf(time.Now()), Request: r.Hash.String(),
	}, in.module, services.Reporter.Signer)
	if err != nil {
		return nil, err
	}
	return &wire.Result{Status: wire.StatusCompleted, Duration: got.Duration, Extensions: []wire.ExtensionInfo{build.Info()}}, nil
}

// An intake takes a module from a sandbox, and stops the sandbox at the ceiling.
type intake struct {
	module  []byte
	ceiling int64
	over    bool
	stop    func()
}

func (in *intake) WriteAt(p []byte, offset int64) (int, error) {
	in.over = in.over || offset+int64(len(p)) > in.ceiling
	if in.over {
		in.stop()
	} else if held := int64(len(in.module)); offset <= held && offset+int64(len(p)) > held {
		in.module = append(in.module, p[held-offset:]...)
	}
	return len(p), nil
}
