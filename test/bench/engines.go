package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/sandyard-project/sandyard/pkg/client"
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

func compareEngines(bin string, samples int) error {
	image, guestImage := os.Getenv("TESTBED_IMAGE"), os.Getenv("TESTBED_GUEST_IMAGE")
	if image == "" || guestImage == "" {
		return errors.New("TESTBED_IMAGE and TESTBED_GUEST_IMAGE are not set; `make bench-engines` sets them")
	}
	for _, e := range []engine{
		{"docker", docker.New, fmt.Sprintf("{image: %q}", image)},
		{"kubernetes", kubernetes.New, fmt.Sprintf("{image: %q, guest_image: %q}", image, guestImage)},
	} {
		fmt.Println()
		if err := e.compare(bin, samples); err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
	}
	return nil
}

func (e engine) compare(bin string, samples int) (err error) {
	f, err := startFleet(bin, fmt.Sprintf("profiles: {default: {type: %s, %[1]s: %s}}\n", e.name, e.keys))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.stop()) }()
	exec, remove, err := e.plainExec(bin)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove()) }()
	return compare(os.Stdout, samples,
		subject{"warm true on " + e.name + ", through the whole path", f.step(client.Argv("true"))},
		subject{"one exec call of true, and nothing else", exec},
	)
}

// plainExec starts a container or a pod, and returns a step that makes one exec
// call in it. An attached provider, with no worker around it, does just that.
func (e engine) plainExec(bin string) (step, remove func() error, err error) {
	ctx, key := context.Background(), wire.GenerateKey()
	record := wire.KeyRecord{Key: key.Public(), Role: wire.RoleWorker}
	settings := providers.Settings{
		Owner: "bench" + strings.ToLower(rand.Text()[:6]), Guest: filepath.Join(bin, "guest"), Fleet: key.Public(),
		Decode: func(into any) error { return yaml.Unmarshal([]byte(e.keys), into) },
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
