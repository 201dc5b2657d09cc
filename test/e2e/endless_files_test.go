package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestAnEndlessFile_IsRefusedByEachProgram(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	keys := writeFile(t, dir, "keys", "e2b_0123456789abcdef0123456789abcdef\n")
	config := writeFile(t, dir, "config.yaml", "egress: {ca_file: /dev/zero}\nprofiles: {default: {policy: {network_egress: allow}}}")
	for _, args := range [][]string{
		{"submit", "sessions"},
		{"worker", "run"},
		{"worker", "check", "--config", config},
		{"yardctl", "status"},
		{"yardctl", "init", filepath.Join(dir, "fleet"), "--url", "nats://127.0.0.1:4222", "--root-secret", "/dev/zero"},
		{"gateway", "--listen", "127.0.0.1:0", "--api-key-file", keys},
		{"gateway", "--listen", "127.0.0.1:0", "--api-key-file", "/dev/zero"},
		{"gateway", "--listen", "127.0.0.1:0", "--api-key-file", keys, "--tls-cert", "/dev/zero", "--tls-key", "/dev/zero"},
	} {
		// The limit keeps a program that reads on from taking the machine's memory.
		cmd := exec.Command("/bin/sh", append([]string{"-c", `ulimit -d 1000000; exec "$0" "$@"`, filepath.Join(binDir, args[0])}, args[1:]...)...)
		cmd.Env = []string{"SANDYARD_CREDS=/dev/zero", "SANDYARD_HOME=" + dir, "HOME=" + dir}
		providertest.Start(t, cmd).Wait().WantInStderr("/dev/zero", "limit of 16 MiB")
	}
}
