package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const surveyTimeout = time.Minute

// Registries implements providers.Surveyor.
func (s *sandbox) Registries(ctx context.Context, ecosystem string) ([]providers.Registry, error) {
	survey := s.options.Site.Survey(ecosystem)
	if survey == nil {
		return nil, nil
	}
	stdout, stderr := process.NewCapture(wire.MaxOutputBytes), process.NewCapture(512)
	s.surveys++
	exit, err := s.guest.Run(ctx, client.Job{Seq: s.surveys, Program: survey.Program, Timeout: surveyTimeout, Stdout: stdout, Stderr: stderr})
	if err != nil || exit.Lacking {
		return nil, err
	}
	if exit.Status != wire.StatusCompleted || exit.Code != 0 {
		return nil, fmt.Errorf("%q ended %s with exit code %d: %q", survey.Program.Argv, exit.Status, exit.Code, bytes.TrimSpace(head(stderr)))
	}
	found, err := survey.Parse(head(stdout))
	if err != nil {
		return nil, fmt.Errorf("read what %q printed: %w", survey.Program.Argv, err)
	}
	return found, nil
}

func head(c *process.Capture) []byte {
	if output := c.Output(); output != nil {
		return output.Head
	}
	return nil
}
