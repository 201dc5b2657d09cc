package cgroup

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const systemctlTimeout = 5 * time.Second

// undelegatedUnit returns the name of the unit whose cgroup is dir, if systemd says that it is not delegated.
// A unit that other processes share, such as a terminal's, is not this process's own.
func undelegatedUnit(dir string) string {
	unit := filepath.Base(dir)
	if kind := filepath.Ext(unit); kind != ".service" && kind != ".scope" || slices.ContainsFunc(readFields(dir, "cgroup.procs"), isStranger) {
		return ""
	}
	manager := "--system"
	if strings.Contains(filepath.Dir(dir), "/user@") {
		manager = "--user"
	}
	ctx, cancel := context.WithTimeout(context.Background(), systemctlTimeout)
	defer cancel()
	said, _ := exec.CommandContext(ctx, "systemctl", manager, "show", "--property=Delegate", "--", unit).Output() // with no answer, nothing is known
	if strings.TrimSpace(string(said)) != "Delegate=no" {
		return ""
	}
	return unit
}
