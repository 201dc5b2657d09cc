//go:build chaos

package chaos

import (
	"bytes"
	"io"
	"math/rand/v2"
	"path"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A cutter keeps what is written to it, and cuts a link in the middle of a transfer.
type cutter struct {
	data bytes.Buffer
	cut  func()
}

func (c *cutter) passed(bytes int64) {
	if bytes > 4<<20 {
		c.cut()
	}
}

func (c *cutter) Write(p []byte) (int, error) {
	c.passed(int64(c.data.Len()))
	return c.data.Write(p)
}

func TestTransfersAndOutputSurviveACut(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 1)
	const config = "profiles: {default: {policy: {timeout: 5m}}}\n"
	cluster.NewWorker().Start(config)
	direct := cluster.Client()
	content := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{byte(*seed)}).Read(content)

	// behindCut connects over a link that the cutter takes down for some time.
	behindCut := func(t *testing.T, cluster *rig.Cluster, state rig.LinkState, length time.Duration) (*client.Client, *cutter) {
		credentials, link := cluster.AgentBehindProxy(0)
		agent, err := client.Connect(t.Context(), client.Config{Credentials: credentials})
		testfleet.Check(t, err)
		t.Cleanup(agent.Close)
		return agent, &cutter{cut: sync.OnceFunc(func() {
			link.Set(state)
			time.AfterFunc(length, func() { link.Set(rig.Up) })
		})}
	}
	do := func(t *testing.T, c *client.Client, action client.Action, o client.Options) {
		t.Helper()
		o.Session = path.Base(t.Name())
		if r, err := c.Do(testfleet.Context(t), action, o); r.ExitCode != 0 {
			t.Fatalf("got %s with exit code %d: %v %s", r.Status, r.ExitCode, err, r.Stderr)
		}
	}
	wantContent := func(t *testing.T, got *bytes.Buffer) {
		t.Helper()
		if !bytes.Equal(got.Bytes(), content) {
			t.Errorf("got %d bytes, which are not the %d that were sent", got.Len(), len(content))
		}
	}
	save := client.Command("cat > f")
	for _, state := range []rig.LinkState{rig.Reset, rig.Silent} {
		t.Run("Put-"+string(state), func(t *testing.T) {
			t.Parallel()
			agent, link := behindCut(t, cluster, state, 12*time.Second)
			do(t, agent, client.WriteFrom("f", io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))), 0o644), client.Options{
				Transferred: func(done, _ int64) { link.passed(done) },
			})
			var got bytes.Buffer
			do(t, direct, client.ReadFile("f"), client.Options{Stdout: &got})
			wantContent(t, &got)
		})
		for name, c := range map[string]struct {
			action client.Action
			length time.Duration
		}{"Get": {client.ReadFile("f"), 12 * time.Second}, "Output": {client.Command("cat f"), 30 * time.Second}} {
			t.Run(name+"-"+string(state), func(t *testing.T) {
				t.Parallel()
				do(t, direct, save, client.Options{Stdin: bytes.NewReader(content)})
				agent, sink := behindCut(t, cluster, state, c.length)
				do(t, agent, c.action, client.Options{Stdout: sink})
				wantContent(t, &sink.data)
			})
		}
	}
	t.Run("OutputAcrossARestart", func(t *testing.T) {
		t.Parallel()
		own := rig.NewCluster(t, binDir, 1)
		worker := own.NewWorker().Start(config)
		do(t, own.Client(), save, client.Options{Stdin: bytes.NewReader(content)})
		agent, sink := behindCut(t, own, rig.Reset, 12*time.Second)
		cut, done := make(chan struct{}), make(chan error, 1)
		cutLink := sink.cut
		sink.cut = sync.OnceFunc(func() {
			cutLink()
			close(cut)
		})
		go func() {
			_, err := agent.Do(testfleet.Context(t), client.Command("cat f"), client.Options{Session: path.Base(t.Name()), Stdout: sink})
			done <- err
		}()
		select {
		case <-cut:
		case err := <-done:
			t.Fatalf("the job ended before the cut, with %v", err)
		}
		worker.Signal(syscall.SIGKILL)
		worker.Start(config)
		testfleet.Check(t, <-done)
		wantContent(t, &sink.data)
	})
}
