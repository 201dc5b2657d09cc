package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

var (
	listening = regexp.MustCompile(`listening on (\S+)\n`)
	crash     = regexp.MustCompile(`DATA RACE|panic`)
)

// Gateway starts one on a free port of loopback, and returns its URL.
func Gateway(t testing.TB, cmd *exec.Cmd) (url string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testfleet.Check(t, err)
	defer log.Close()
	t.Cleanup(func() {
		if text, _ := os.ReadFile(log.Name()); t.Failed() || crash.Match(text) {
			t.Errorf("the gateway's log:\n%s", text)
		}
	})
	cmd.Args, cmd.Stderr = append(cmd.Args, "--listen", "127.0.0.1:0"), log
	providertest.Start(t, cmd)
	providertest.Eventually(t, "the gateway to listen", func() bool {
		text, _ := os.ReadFile(log.Name())
		if match := listening.FindSubmatch(text); match != nil {
			url = string(match[1])
		}
		return url != ""
	})
	return url
}
