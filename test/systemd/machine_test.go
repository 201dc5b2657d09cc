//go:build systemd

// Package systemd tests the units of deploy/systemd in a virtual machine that has no network.
// The test binary boots the machine, and is run again inside it.
package systemd

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const insideVariable = "SANDYARD_TEST_INSIDE"

const testUnit = `[Unit]
Wants=dbus.socket
SuccessAction=reboot-immediate
FailureAction=reboot-immediate
[Service]
Environment=` + insideVariable + `=true HOME=/root
ExecStart=/usr/local/bin/systemd.test -test.v
StandardOutput=tty
`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sh runs a script that must succeed, and returns its stdout.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// boot fails unless the tests pass inside.
func boot(t *testing.T) {
	vm, dir := os.Getenv("SANDYARD_TEST_VM"), t.TempDir()
	if vm == "" {
		t.Fatal("run this with make test-systemd")
	}
	self, err := os.Executable()
	check(t, err)
	sh(t, `root=$1/root
		cp -a "$SANDYARD_TEST_VM/root" "$root"
		install -D -t "$root/usr/local/bin" "$SANDYARD_TEST_BIN"/*
		install "$2" "$root/usr/local/bin/systemd.test"
		install -D -m 644 -t "$root/etc/systemd/system" ../../deploy/systemd/*.service
		install -D -m 644 ../../deploy/systemd/sysusers.conf "$root/etc/sysusers.d/sandyard.conf"
		printf %s "$3" >"$root/etc/systemd/system/test.service"
		echo 127.0.0.1 localhost >"$root/etc/hosts"
		: >"$root/etc/machine-id"
		mke2fs -q -t ext4 -d "$root" "$1/disk" 8G`, dir, self, testUnit)

	var console bytes.Buffer
	qemu := exec.CommandContext(t.Context(), "qemu-system-x86_64", "-accel", "tcg", "-m", "2048", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file="+filepath.Join(dir, "disk"), "-device", "nvme,drive=disk,serial=disk",
		"-kernel", filepath.Join(vm, "vmlinuz"),
		"-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 no_timer_check acpi=off systemd.default_timeout_start_sec=600 init=/lib/systemd/systemd systemd.unit=test.service")
	qemu.Stdout, qemu.Stderr = io.MultiWriter(&console, t.Output()), t.Output()
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, qemu.Run())
	if !strings.Contains(console.String(), "--- PASS: "+t.Name()+" ") {
		t.Fatal("the test did not pass in the machine")
	}
}
