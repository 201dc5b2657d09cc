package op

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash"
	"io"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An importation makes a snapshot of its input, the tar of an image. Like any snapshot,
// that is judged against a profile's policy each time that a session is made from it.
type importation struct{ transfer }

func newImport(j *job.Job) job.Operation {
	return &importation{transfer{repeatable: repeatable{job: j}}}
}

func (i *importation) Run(ctx context.Context) (job.Outcome, error) {
	r := i.job.Request
	draft := snapshot.Draft{Owner: sandbox.SnapshotOwner(r), ID: snapshotID(r), Profile: r.Profile.Config.Name, Options: *cmp.Or(r.Body.Save, &wire.SnapshotOptions{})}
	return bounded(ctx, i.job, func(ctx context.Context) (*wire.Result, error) {
		return withSnapshot(i.job.Services.Host.Snapshots.Create(ctx, draft, func(store providers.LayerWriter) (snapshot.Content, error) {
			return i.read(ctx, store)
		}))
	})
}

func (i *importation) read(ctx context.Context, store providers.LayerWriter) (snapshot.Content, error) {
	body, profile := i.job.Request.Body, i.job.Request.Profile.Public
	input := io.NopCloser(bytes.NewReader(body.Input))
	if body.StreamInput {
		input = i.channel.Input(0, i.job.Entry.Cancel)
	}
	defer input.Close()
	defer context.AfterFunc(ctx, func() { input.Close() })()
	s, err := i.archives().Import(ctx, &signedInput{r: input, want: body.File, hash: wire.NewContentHash()}, image.Import{
		Add: store.Add,
		Permits: func(name string) bool {
			return name == profile.Capabilities.DefaultImage || guard.PermitsImage(profile.Images, name)
		},
	})
	if cause, known := errors.AsType[*wire.Error](err); known {
		return snapshot.Content{}, wire.Errorf(cause.Code, "cannot import the archive: %s", cause.Message)
	}
	content := snapshot.Content{Tree: s.Tree, Config: s.Config, Image: s.Image, ImageNamed: s.Named, ImageChosen: s.Chosen, Architecture: s.Architecture}
	if s.Image == "" {
		content.Provider = imagelessProvider
	}
	return content, err
}

// A signedInput fails in place of io.EOF unless it was what the request describes.
type signedInput struct {
	r    io.Reader
	want *wire.Content
	hash hash.Hash
	size int64
}

func (s *signedInput) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	s.hash.Write(p[:n])
	s.size += int64(n)
	if errors.Is(err, io.EOF) && (s.want == nil || s.size != s.want.Size || wire.Digest(s.hash.Sum(nil)) != s.want.Hash) {
		err = wire.Errorf(wire.CodeInvalidRequest, "it does not have the size and the hash that the request gives; it may have changed while it was sent")
	}
	return n, err
}
