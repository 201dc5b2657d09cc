// Package hosted tests the daytona, ec2_ssm and e2b providers on loopback: on
// fakes that really run the commands, and on our own gateway. `make test-hosted`
// adds the conformance suite, and `make test-live` runs that on the real services.
package hosted

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

const apiKey = "e2b_00112233445566778899aabbccddeeff"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller may have gone
}

// A machine is a home folder on this host, and the processes that were started with it.
type machine string

func (m machine) marker() string { return "FAKE_MACHINE=" + string(m) }

// shell reads its script from stdin. Its process group is killed when ctx ends.
func (m machine) shell(ctx context.Context, script string) *exec.Cmd {
	_ = os.MkdirAll(filepath.Join(string(m), ".tmp"), 0o755) // or the command fails
	cmd := exec.CommandContext(ctx, "/bin/sh")
	cmd.Dir, cmd.Stdin = string(m), strings.NewReader(script)
	cmd.Env = []string{m.marker(), "HOME=" + string(m), "TMPDIR=" + string(m) + "/.tmp", "PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = providertest.Patience
	return cmd
}

// halt kills each process that carries this machine's marker.
func (m machine) halt() {
	for found := true; found; time.Sleep(5 * time.Millisecond) {
		found = false
		paths, _ := filepath.Glob("/proc/[0-9]*/environ")
		for _, path := range paths {
			if env, _ := os.ReadFile(path); bytes.Contains(env, []byte(m.marker()+"\x00")) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
				found = syscall.Kill(pid, syscall.SIGKILL) == nil || found
			}
		}
	}
}
