package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/local"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// prepared is the local provider, with a command that sets up each new sandbox before its first job.
// It inherits the optional abilities of local, such as the Meter that disk_mb needs.
type prepared struct {
	providers.Provider
	keys preparedKeys
}

type preparedKeys struct {
	// Setup must be safe to repeat, since a worker may die while it runs. It gets $TENANT, $AGENT and $END_USER.
	Setup        string        `yaml:"setup"`
	SetupTimeout time.Duration `yaml:"setup_timeout"`
}

func newPrepared(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	keys := preparedKeys{SetupTimeout: time.Minute}
	if err := settings.Decode(&keys); err != nil {
		return nil, err
	}
	settings.Decode = func(any) error { return nil } // local would take our keys for mistakes
	inner, err := local.New(ctx, settings)
	if err != nil {
		return nil, err
	}
	return &prepared{Provider: inner, keys: keys}, nil
}

func (p *prepared) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	sandbox, err := p.Provider.Open(ctx, ref)
	if err != nil || ref.Existing || p.keys.Setup == "" {
		return sandbox, err
	}
	// The worker learns a handle only from an Open that succeeded, so with none the setup may be unfinished.
	info := sandbox.Info()
	if ref.Handle != "" && !info.Created {
		return sandbox, nil
	}
	if ref.Progress != nil {
		ref.Progress("setting up the sandbox")
	}
	err = errors.Join(p.setUp(ctx, sandbox, ref.Caller), sandbox.Close())

	// A sandbox remembers its last job's number, so the session's jobs get a new start of it.
	discard := p.Stop
	if err != nil && info.Created {
		discard = p.Destroy
	}
	if err := errors.Join(err, discard(context.WithoutCancel(ctx), info.Handle)); err != nil {
		return nil, err
	}
	if sandbox, err = p.Provider.Open(ctx, ref); err != nil {
		return nil, err
	}
	return reopened{sandbox, info.Created}, nil
}

func (p *prepared) setUp(ctx context.Context, sandbox providers.Sandbox, caller providers.Caller) error {
	env := map[string]string{"TENANT": caller.Tenant, "AGENT": caller.Agent, "END_USER": caller.User}
	stderr := process.NewCapture(1024)
	exit, err := sandbox.Run(ctx, providers.Job{
		Seq: 1, Request: &wire.ExecutionRequest{Op: wire.OpRun, Command: p.keys.Setup, Env: env}, Timeout: p.keys.SetupTimeout,
		Stdout: process.NewCapture(1024), Stderr: stderr,
	})
	if err == nil && (exit.Status != wire.StatusCompleted || exit.Code != 0) {
		said := make([]byte, 1024)
		n, _ := stderr.Next(said, 0)
		return fmt.Errorf("the sandbox's setup ended as %s, with exit code %d: %s", exit.Status, exit.Code, bytes.TrimSpace(said[:n]))
	}
	return err
}

// A reopened sandbox still reports that its volume is new, from which the worker tells that files were lost.
type reopened struct {
	providers.Sandbox
	created bool
}

func (s reopened) Info() providers.Info {
	info := s.Sandbox.Info()
	info.Created = s.created
	return info
}
