package e2e

import (
	"io"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
)

func TestAStalledDownload_HoldsUpNoOtherSessionAtAHandOver(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("stalled", "head -c 16M /dev/zero > big")
	ada.run("other", "echo kept > small")
	reader, writer := io.Pipe()
	go func() {
		_, err := ada.client.Do(testfleet.Context(t), client.ReadFile("big"), client.Options{Session: "stalled", Stdout: writer})
		writer.CloseWithError(err)
	}()
	defer reader.Close()
	_, err := reader.Read(make([]byte, 1))
	check(t, err)

	check(t, syscall.Kill(node.PID(), syscall.SIGTERM))
	testfleet.Await(t, "the hand-over to begin", func() bool { return node.Count("hand_over") > 0 })
	ada.wantOutput("other", "cat small", "kept\n")
	ada.wantOutput("new", "echo served", "served\n")
	small, err := ada.client.Do(testfleet.Context(t), client.ReadFile("small"), client.Options{Session: "other"})
	check(t, err)
	wantEqual(t, "another download", string(small.Stdout), "kept\n")

	rest, err := io.Copy(io.Discard, reader)
	check(t, err)
	wantEqual(t, "the stalled download's size", rest+1, 16<<20)
	node.Wait()
}
