package hosted

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestSSM_QuietJobsLeaveTheAgentFreeForOthers(t *testing.T) {
	const quiet, timeout, backstop = 10, 5 * time.Second, 10 * time.Second
	f := newFakeSSM(t, 0, 0)
	f.slots = make(chan struct{}, 5) // as SSM's agent has
	p := f.provider(t, providers.Settings{}, "")
	var boxes []*box
	for range quiet + 1 {
		boxes = append(boxes, open(t, p, providers.Ref{}))
	}

	var jobs sync.WaitGroup
	defer jobs.Wait()
	background, stop := context.WithCancel(t.Context())
	defer stop()
	started := t.TempDir()
	for i, b := range boxes[:quiet] {
		request := command("touch " + filepath.Join(started, fmt.Sprint(i)) + "; sleep 500")
		jobs.Go(func() {
			_, _ = b.Run(background, providers.Job{Seq: 1, Request: request, Timeout: time.Hour, Stdout: &stream{}, Stderr: &stream{}})
		})
	}
	for deadline := time.Now().Add(providertest.Patience); ; time.Sleep(20 * time.Millisecond) {
		if files, _ := os.ReadDir(started); len(files) == quiet {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("%d of %d jobs started", len(files), quiet)
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), timeout+backstop)
	defer cancel()
	last, r := boxes[quiet], &result{}
	r.Exit, r.err = last.Run(ctx, providers.Job{Seq: 1, Request: command("echo hi"), Timeout: timeout, Stdout: &r.stdout, Stderr: &r.stderr})
	last.want(r, 0, "hi\n")
}
