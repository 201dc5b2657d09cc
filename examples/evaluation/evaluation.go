package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sourcegraph/conc/iter"

	"github.com/sandyard-project/sandyard/pkg/build"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	atOnce = 8
	// lifetime removes an attempt's sandbox even if this program is killed.
	lifetime = 15 * time.Minute
)

type evaluation struct {
	fleet                *client.Client
	task, attempts, base string
	count                int
}

type script struct{ name, text string }

// A score names an attempt's script, and the tests that it fails.
type score struct {
	attempt string
	failed  []string
}

func (e evaluation) run(ctx context.Context) ([]score, error) {
	tests, err := readScripts(filepath.Join(e.task, "tests"))
	if err != nil {
		return nil, err
	}
	candidates, err := readScripts(e.attempts)
	if err != nil {
		return nil, err
	}
	template, err := build.Folder(ctx, e.fleet, e.task, "", build.Options{
		Name: "evaluation/task", Args: map[string]string{"BASE": e.base}, Output: os.Stderr,
	})
	if err != nil {
		return nil, fmt.Errorf("build the task: %w", err)
	}
	var attempts []script
	for i := range e.count {
		attempts = append(attempts, candidates[i%len(candidates)])
	}
	return iter.Mapper[script, score]{MaxGoroutines: atOnce}.MapErr(attempts, func(attempt *script) (score, error) {
		return e.try(ctx, template.ID, *attempt, tests)
	})
}

// try makes one attempt in a fork of the template. An error is the fleet's fault, and never counts as a failed test.
func (e evaluation) try(ctx context.Context, template string, attempt script, tests []script) (score, error) {
	s := score{attempt: attempt.name}
	fork := client.Options{Session: "attempt-" + rand.Text(), From: template}
	if _, err := e.fleet.Do(ctx, client.Create(wire.Terms{}, lifetime), fork); err != nil {
		return s, err
	}
	box := client.Options{Session: fork.Session, Existing: true}
	defer func() { _, _ = e.fleet.Do(context.WithoutCancel(ctx), client.Destroy(client.DestroyOptions{}), box) }()

	// A real harness lets its model work here. Only the files that it leaves count, and not its exit code.
	if _, err := e.fleet.Do(ctx, client.Command(attempt.text), box); err != nil {
		return s, err
	}
	for _, test := range tests {
		result, err := e.fleet.Do(ctx, client.Command(test.text), box)
		if err != nil {
			return s, err
		}
		if result.ExitCode != 0 {
			s.failed = append(s.failed, test.name)
		}
	}
	return s, nil
}

func readScripts(folder string) ([]script, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var scripts []script
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return nil, err
		}
		scripts = append(scripts, script{entry.Name(), string(text)})
	}
	if len(scripts) == 0 {
		return nil, fmt.Errorf("%s has no scripts", folder)
	}
	return scripts, nil
}
