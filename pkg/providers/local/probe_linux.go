package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

const alternatives = "set the profile's type to docker, or to subprocess, which isolates nothing"

// obstacles are the settings with which a host forbids user namespaces.
var obstacles = []struct {
	sysctl, value, remedy string
	sparesRoot            bool
}{
	{"user.max_user_namespaces", "0", "raise it", false},
	{"kernel.unprivileged_userns_clone", "0", "set it to 1", true},
	{"kernel.apparmor_restrict_unprivileged_userns", "1", "install the worker and its AppArmor profile as the top of deploy/apparmor/sandyard says", true},
}

// probe starts a sandbox with no volume. If only its cgroup fails, the provider
// goes on without cgroups, and does not claim the limits that need them.
func (b *backend) probe(ctx context.Context) error {
	err := b.tryWithRedirect(ctx)
	if withCgroups := err; err != nil && ctx.Err() == nil {
		b.cgroups = cgroup.Host{}
		if err = b.tryWithRedirect(ctx); err == nil {
			b.settings.Log.Warn().Err(withCgroups).Msg("cgroups do not work here, so memory is polled and CPU cannot be limited")
		}
	}
	if err != nil {
		return fmt.Errorf("this host cannot start a local sandbox: %w%s", err, advice(err, readSysctl))
	}
	return nil
}

func (b *backend) try(ctx context.Context, prepare func(*host.Launch) error) (err error) {
	launch := &host.Launch{}
	defer launch.Close()
	if err := prepare(launch); err != nil {
		return err
	}
	group := b.group(rand.Text())
	defer func() { err = errors.Join(err, group.Remove(ctx)) }()
	if err := b.join(group, launch); err != nil {
		return err
	}
	return launch.Try(ctx)
}

// advice returns the likely cause of a failed probe and the way out, to follow its error.
func advice(err error, sysctl func(name string) string) string {
	for _, o := range obstacles {
		if sysctl(o.sysctl) == o.value && (!o.sparesRoot || os.Geteuid() != 0) {
			return fmt.Sprintf("; it forbids user namespaces (sysctl %s is %s): %s, or %s", o.sysctl, o.value, o.remedy, alternatives)
		}
	}
	switch {
	case !kernelAtLeast(5, 12):
		return "; it needs Linux 5.12 or later: " + alternatives
	// The guest's errors come as text.
	case strings.Contains(err.Error(), syscall.EPERM.Error()), strings.Contains(err.Error(), syscall.ENOSPC.Error()):
		return "; something forbids user namespaces or mounts in them, as most containers do: run the worker outside it, or " + alternatives
	}
	return ""
}

func readSysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}
