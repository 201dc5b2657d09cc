// Command bench measures the whole path beside its baselines, interleaved in
// one run, with signatures and disk syncs on. It asserts nothing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const localProfile = "profiles: {default: {type: local}}\n"

func main() {
	bin := flag.String("bin", "bin", "the folder of the programs")
	samples := flag.Int("samples", 2000, "how many times to measure each quick case")
	engines := flag.Bool("engines", false, "measure Docker and Kubernetes too, with a tenth of the samples")
	sessions := flag.Int("sessions", 10_000, "how many sessions a large fleet knows; 0 skips that")
	flag.Parse()
	err := run(*bin, *samples)
	if err == nil {
		err = compareTunnel(*bin)
	}
	if err == nil && *sessions > 0 {
		err = compareSessions(*bin, *samples, *sessions)
	}
	if err == nil && *engines {
		err = compareEngines(*bin, *samples/10)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(bin string, samples int) (err error) {
	f, err := startFleet(bin, localProfile)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.stop()) }()
	program, err := exec.LookPath("true")
	if err != nil {
		return err
	}
	return compare(os.Stdout, samples,
		subject{"fork and exec of true, no sandbox", func() error { return exec.Command(program).Run() }},
		subject{"warm true through the whole path", f.step(client.Argv("true"))},
		subject{"the same as a shell command", f.step(client.Command("true"))},
	)
}

// A fleet is a local fleet of the benchmark's own.
type fleet struct {
	home, worker string
	client       *client.Client
}

func startFleet(bin, config string) (*fleet, error) {
	worker, err := filepath.Abs(filepath.Join(bin, "worker"))
	if err != nil {
		return nil, err
	}
	// Not in /tmp, which may be memory, where a sync costs nothing.
	home, err := os.MkdirTemp("/var/tmp", "sandyard-bench-")
	if err != nil {
		return nil, err
	}
	f := &fleet{home: home, worker: worker}
	path := filepath.Join(home, "config.yaml")
	if err = errors.Join(os.Unsetenv("SANDYARD_CREDS"), os.WriteFile(path, []byte(config), 0o600)); err == nil {
		f.client, err = client.Connect(context.Background(), client.Config{Local: client.LocalFleet{Home: home, Config: path, Worker: worker}})
	}
	if err != nil {
		return nil, errors.Join(err, f.stop())
	}
	return f, nil
}

// step returns a function that does an action, and fails unless that succeeds.
func (f *fleet) step(action client.Action) func() error { return f.stepIn("", action) }

func (f *fleet) stepIn(session string, action client.Action) func() error {
	return func() error {
		result, err := f.client.Do(context.Background(), action, client.Options{Session: session})
		if err == nil && (result.Status != wire.StatusCompleted || result.ExitCode != 0) {
			err = fmt.Errorf("the job ended %s with exit code %d: %s", result.Status, result.ExitCode, result.Stderr)
		}
		return err
	}
}

func (f *fleet) stop() error {
	if f.client != nil {
		_ = f.step(client.Destroy(client.DestroyOptions{}))() // there is none if no job ran
		f.client.Close()
	}
	cmd := exec.Command(f.worker, "stop")
	cmd.Env = append(os.Environ(), "SANDYARD_HOME="+f.home)
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("stop the fleet: %w: %s", err, said)
	}
	return os.RemoveAll(f.home)
}
