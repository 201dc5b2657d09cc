package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The promotion gate, in order. Admission has shown that the caller owns the scope. The
// sandbox is asked for the file as for any get, which cannot leave the workspace.
// An intake holds it to the size ceiling. internal/worker/extension does the rest.

// An intake takes a module from a sandbox, and stops the sandbox at the ceiling.
type intake struct {
	module  []byte
	ceiling int64
	over    bool
	stop    func()
}

func (in *intake) WriteAt(p []byte, offset int64) (int, error) {
	if in.over = in.over || offset+int64(len(p)) > in.ceiling; in.over {
		in.stop()
	} else if held := int64(len(in.module)); offset <= held && offset+int64(len(p)) > held {
		in.module = append(in.module, p[held-offset:]...)
	}
	return len(p), nil
}

// promote turns the result of a promotion's get into its own.
func (s *session) promote(ctx context.Context, j *job, got *wire.Result) (*wire.Result, error) {
	in := j.intake
	switch {
	case got.File != nil && got.File.Folder:
		return refused(wire.Errorf(wire.CodeInvalidRequest, "%.200q is a folder; name the module's file", j.request.Path)), nil
	case in.over:
		return refused(wire.Errorf(wire.CodeTooLarge, "the module is over the limit of %d MiB (extensions.max_module_mb)", in.ceiling>>20)), nil
	case got.Status != wire.StatusCompleted:
		return got, nil
	case j.refusal != nil:
		return refused(j.refusal), nil
	case got.File == nil || got.File.Size != int64(len(in.module)):
		why := wire.Errorf(wire.CodeInternal, "the module did not arrive whole, and nothing was promoted")
		why.Retryable = true
		return &wire.Result{Status: wire.StatusFailed, Error: why}, nil
	}
	r := j.request
	build, err := s.registry.Promote(ctx, wire.Manifest{
		Tenant: j.place.Tenant, Name: r.Extension, Requested: r.Requested, Description: r.Description,
		Agent: j.place.Agent, User: r.User, Profile: r.Profile, Session: r.Session, Path: r.Path, Promoted: wire.InstantOf(time.Now()), Request: j.hash.String(),
	}, in.module, s.creds.Signer)
	if why, ok := errors.AsType[*wire.Error](err); ok {
		return refused(why), nil
	} else if err != nil {
		return nil, err
	}
	return &wire.Result{Status: wire.StatusCompleted, Duration: got.Duration, Extensions: []wire.ExtensionInfo{build.Info()}}, nil
}
