package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/docker"
	"github.com/sandyard-project/sandyard/pkg/providers/kubernetes"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An engine is a back end that has an exec call of its own to compare with.
type engine struct {
	name    string
	factory providers.Factory
	keys    string // of its block, as YAML
}

func engines(b *bench) {
	image, guestImage := os.Getenv("TESTBED_IMAGE"), os.Getenv("TESTBED_GUEST_IMAGE")
	if image == "" || guestImage == "" {
		check(errors.New("TESTBED_IMAGE and TESTBED_GUEST_IMAGE are not set; `make bench-engines` sets them"))
	}
	onDocker := engine{"docker", docker.New, fmt.Sprintf("{image: %q}", image)}
	for _, e := range []engine{onDocker, {"kubernetes", kubernetes.New, fmt.Sprintf("{image: %q, guest_image: %q}", image, guestImage)}} {
		exec, remove, err := e.plainExec()
		check(err)
		b.later(remove)
		warm, plain := timed("warm true on "+e.name, e.startFleet(b, "").step(doTrue)), timed("one exec call of true", exec)
		compare(*samples/10, warm, plain)
		atLeast("warm commands in the time of one exec", plain.median()/warm.median(), 20)
	}

	first := onDocker.startFleet(b, "warm_pool: 1,").fromPool()
	run := timed("docker run", program("docker", "run", "--rm", "--network", "none", image, "true"))
	run.before = first.before
	compare(15, first, run)
	atLeast("new sessions in the time of one docker run", run.median()/first.median(), 10)

	snapshotsBesideDocker(b)
}

// startFleet is not strict, since the testbed does not enforce NetworkPolicy.
func (e engine) startFleet(b *bench, settings string) *fleet {
	f := b.startFleet(fmt.Sprintf("profiles: {default: {%s policy: {strict: false}, type: %s, %[2]s: %s}}\n", settings, e.name, e.keys))
	b.later(f.command("yardctl", "sessions", "destroy", "--all").Run)
	return f
}

// plainExec starts a container or a pod, and returns a step that makes one exec
// call in it. An attached provider, with no worker around it, does just that.
func (e engine) plainExec() (step, remove func() error, err error) {
	key := wire.GenerateKey()
	record := wire.KeyRecord{Key: key.Public(), Role: wire.RoleWorker}
	settings := providers.Settings{
		Owner: "bench" + strings.ToLower(rand.Text()[:6]), Guest: filepath.Join(*bin, "guest"), Fleet: key.Public(),
		Network: providers.Network{Unverified: true},
		Decode:  func(into any) error { return yaml.Unmarshal([]byte(e.keys), into) },
		Prove: func(scope wire.Digest, nonce [32]byte) []byte {
			return (&wire.Proof{Scope: scope, Nonce: nonce}).Seal(wire.Signer{Key: key, Record: record.Seal(key)})
		},
	}
	managed, err := e.factory(ctx, settings)
	if err != nil {
		return nil, nil, err
	}
	target, err := managed.Open(ctx, providers.Ref{})
	if err != nil {
		return nil, nil, err
	}
	remove = func() error { return errors.Join(target.Close(), managed.Destroy(ctx, target.Info().Handle)) }

	settings.AttachTo, settings.Decode = string(target.Info().Handle), func(any) error { return nil }
	attached, err := e.factory(ctx, settings)
	var sandbox providers.Sandbox
	if err == nil {
		sandbox, err = attached.Open(ctx, providers.Ref{})
	}
	if err != nil {
		return nil, nil, errors.Join(err, remove())
	}
	return func() error {
		exit, err := sandbox.Run(ctx, providers.Job{Request: &wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"true"}}, Timeout: time.Minute})
		if exit.Status != wire.StatusCompleted || exit.Code != 0 {
			return cmp.Or(err, fmt.Errorf("the exec ended %+v", exit))
		}
		return nil
	}, remove, nil
}
