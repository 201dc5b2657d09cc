package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const localProfile = "profiles: {default: {type: local}}\n"

var (
	ctx    = context.Background()
	doTrue = client.Argv("true")
)

// An agent submits to a fleet of the benchmark's own.
type agent struct {
	client   *client.Client
	sessions atomic.Int64
}

// do fails unless the action succeeds.
func (a *agent) do(action client.Action, o client.Options) error {
	result, err := a.client.Do(ctx, action, o)
	if err == nil && (result.Status != wire.StatusCompleted || result.ExitCode != 0) {
		err = fmt.Errorf("the job ended %s with exit code %d: %s", result.Status, result.ExitCode, result.Stderr)
	}
	return err
}

func (a *agent) step(action client.Action) func() error {
	return func() error { return a.do(action, client.Options{}) }
}

func (a *agent) inNewSession() error {
	return a.do(doTrue, client.Options{Session: "new" + strconv.FormatInt(a.sessions.Add(1), 10)})
}

func (a *agent) inSession(n int) error { return a.do(doTrue, client.Options{Session: strconv.Itoa(n)}) }

// A fleet is a local one.
type fleet struct {
	agent
	localfleet.Fleet
	bin, config string
}

// newFleet returns a fleet of the programs in a folder, which starts at its first use and has no client.
func (b *bench) newFleet(bin, config string) *fleet {
	f := &fleet{Fleet: localfleet.Fleet{Home: b.folder()}, bin: bin}
	f.config = filepath.Join(f.Home, "config.yaml")
	check(errors.Join(os.Unsetenv(creds.Variable), os.WriteFile(f.config, []byte(config), 0o600)))
	b.later(f.command("worker", "stop").Run)
	return f
}

func (b *bench) startFleet(config string) *fleet {
	f := b.newFleet(*bin, config)
	f.client = must(client.Connect(ctx, client.Config{Local: client.LocalFleet{Home: f.Home, Config: f.config, Worker: filepath.Join(*bin, "worker")}}))
	b.later(func() error {
		f.client.Close()
		return nil
	})
	return f
}

func (f *fleet) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(f.bin, program), args...)
	cmd.Env = append(os.Environ(), "SANDYARD_HOME="+f.Home, "SANDYARD_CONFIG="+f.config)
	return cmd
}

// fromPool is a subject for a fleet with a pool of one, which has time to fill before each step.
func (f *fleet) fromPool() *subject {
	return &subject{name: "first command of a new session, from a pool", step: f.inNewSession, before: func() {
		for bytes.Count(must(os.ReadFile(f.LogPath())), []byte(`"event":"pooled"`)) <= int(f.sessions.Load()) {
			time.Sleep(5 * time.Millisecond)
		}
	}}
}

// pid is that of the worker, which holds the NATS server too.
func (f *fleet) pid() int {
	pid, _ := f.Running()
	return pid
}

// threeWrites returns a step that makes three synced writes in series on the fleet's own server, and nothing else.
func (b *bench) threeWrites(f *fleet) func() error {
	operator := must(creds.Load(f.OperatorCredentials(), wire.RoleOperator))
	nc := must(nats.Connect(operator.URLs[0], nats.UserJWTAndSeed(operator.NATSJWT, operator.NATSSeed)))
	b.later(nc.Drain)
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "BENCH", Subjects: []string{"bench"}}))
	message := make([]byte, 300)
	return func() (err error) {
		for i := 0; i < 3 && err == nil; i++ {
			_, err = js.Publish(ctx, "bench", message)
		}
		return err
	}
}

// program returns a step that runs one to its end, with no sandbox of ours.
func program(name string, args ...string) func() error {
	path := must(exec.LookPath(name))
	return func() error { return exec.Command(path, args...).Run() }
}
