package op

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
)

// A transfer is embedded by an operation that moves an image's archive between the agent and the worker itself.
type transfer struct {
	repeatable
	channel *jobio.Channel
}

// Prepare gives each attempt a channel of its own. That comes before the claim, which tells the agent to dial.
func (t *transfer) Prepare(ctx context.Context) error {
	j := t.job
	if rerun := j.Claim.Attempt - 1; t.channel == nil || t.channel.Rerun != rerun {
		if t.channel != nil {
			t.channel.Abandon()
		}
		t.channel = j.Session.Channels.Open(j.Request, rerun)
	}
	return t.repeatable.Prepare(ctx)
}

func (t *transfer) Close() {
	if t.channel != nil {
		t.channel.Finish()
	}
}

func (t *transfer) archives() image.Archives {
	services := t.job.Services
	return image.Archives{AuthFile: services.Config.Images.AuthFile, Mirrors: services.Config.Images.Mirrors, SpoolDir: services.StateDir}
}
