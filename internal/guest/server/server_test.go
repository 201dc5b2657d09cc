package server_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
)

var supervisor = sync.OnceValues(func() (*process.Supervisor, error) {
	return process.NewSupervisor(process.Options{Family: process.NewFamily()})
})

func connect(s *server.Server) net.Conn {
	ours, theirs := net.Pipe()
	go s.Attach(theirs)
	return ours
}

func TestAttach_PicksTheHighestCommonVersion(t *testing.T) {
	t.Parallel()
	s := server.New(server.Options{Workspace: t.TempDir(), Linger: time.Hour})
	for hello, want := range map[stream.Hello]int{
		{Oldest: stream.OldestVersion, Newest: stream.NewestVersion + 5}:     stream.NewestVersion,
		{Oldest: stream.NewestVersion + 1, Newest: stream.NewestVersion + 5}: 0,
		{Newest: stream.OldestVersion - 1}:                                   0,
	} {
		conn := connect(s)
		frames := stream.NewFramer(conn, stream.MaxReplyBytes)
		var welcome stream.Welcome
		_ = frames.Send(hello, nil)
		if _, err := frames.Receive(&welcome); err != nil || welcome.Version != want {
			t.Errorf("%+v: version %d, %v, want %d", hello, welcome.Version, err, want)
		}
		conn.Close()
	}
}

type onWrite func()

func (f onWrite) WriteAt(p []byte, _ int64) (int, error) {
	f()
	return len(p), nil
}

func TestServer_IsAbandonedOnlyWithNoWorkerAndNoJob(t *testing.T) {
	t.Parallel()
	const linger = 300 * time.Millisecond
	sup, err := supervisor()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	s := server.New(server.Options{Start: sup.Start, Workspace: dir, Linger: linger})
	want := func(abandoned bool, within time.Duration, when string) {
		t.Helper()
		got := true
		select {
		case <-s.Abandoned():
		case <-time.After(within):
			got = false
		}
		if got != abandoned {
			t.Errorf("abandoned %s: %v, want %v", when, got, abandoned)
		}
	}

	c, err := client.Attach(t.Context(), connect(s), 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	want(false, 2*linger, "with a worker")

	ctx, cancel := context.WithCancel(t.Context())
	program := stream.Program{Command: "echo go; until [ -e end ]; do sleep 0.01; done", Env: []string{"PATH=/usr/bin:/bin"}}
	_, _ = c.Run(ctx, client.Job{Program: program, Timeout: time.Minute, Stdout: onWrite(cancel)})
	c.Close()
	want(false, 2*linger, "with a job")

	if err := os.WriteFile(filepath.Join(dir, "end"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	want(true, 30*time.Second, "with neither")
}
