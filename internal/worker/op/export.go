package op

import (
	"cmp"
	"context"
	"io"
	"runtime"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// imagelessProvider is the one type of back end whose root can be made of a snapshot's layers alone.
const imagelessProvider = "local"

// An export writes a snapshot to stdout, as the tar of an image.
type export struct {
	transfer
	found *snapshot.Record
}

func newExport(j *job.Job) job.Operation {
	return &export{transfer: transfer{repeatable: repeatable{job: j}}}
}

func (e *export) Prepare(ctx context.Context) (err error) {
	r := e.job.Request
	if e.found, err = sandbox.FindSnapshot(ctx, e.job.Services.Host.Snapshots, r, r.Body.Snapshot); err != nil {
		return err
	}
	if s := e.found; len(s.Tree.Root) > 0 && s.Image == "" && s.Provider != imagelessProvider {
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the snapshot holds changes to an image that is in no registry, so it cannot be exported")
	}
	return e.transfer.Prepare(ctx)
}

func (e *export) Run(ctx context.Context) (job.Outcome, error) {
	j, s := e.job, e.found
	return bounded(ctx, j, func(ctx context.Context) (*wire.Result, error) {
		defer context.AfterFunc(ctx, e.channel.StopBlocking)()
		stdout, hash := io.NewOffsetWriter(e.channel.Stdout, 0), wire.NewContentHash()
		err := e.archives().Export(ctx, io.MultiWriter(stdout, hash), image.Export{
			Snapshot: image.Snapshot{
				Tree: s.Tree, Config: s.Config, Image: s.Image, Named: s.ImageNamed, Chosen: s.ImageChosen,
				Architecture: cmp.Or(s.Architecture, runtime.GOARCH),
			},
			ID: s.ID, Created: s.Created.Time(),
			Open: func(ctx context.Context, layer wire.Layer) (io.ReadCloser, error) {
				return j.Services.Host.Snapshots.Layers(j.Request.Place.Tenant).Open(ctx, layer)
			},
		})
		result, err := withSnapshot(s, cmp.Or(err, ctx.Err()))
		if err == nil {
			size, _ := stdout.Seek(0, io.SeekCurrent) // it only does sums
			result.File = &wire.Content{Mode: 0o600, Size: size, Hash: wire.Digest(hash.Sum(nil))}
		}
		return result, err
	})
}

func (e *export) Complete(result *wire.Result) {
	if e.channel != nil {
		result.Stdout, result.Stderr = e.channel.Output()
		result.Rerun = e.channel.Rerun
	}
}
