package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/guest/standin"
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

// A prober starts throwaway sandboxes, which have no volume, to learn what the host allows.
type prober struct {
	limiter *limiter
	log     zerolog.Logger
}

// probe fails if the host can have no sandbox. If only the cgroup fails, the provider
// goes on without cgroups, and does not claim the limits that need them.
func (p prober) probe(ctx context.Context, prepare func(*host.Launch) error) (transparent bool, err error) {
	transparent, err = p.tryWithRedirect(ctx, prepare)
	if withCgroups := err; err != nil && ctx.Err() == nil {
		p.limiter.cgroups = cgroup.Host{}
		if transparent, err = p.tryWithRedirect(ctx, prepare); err == nil {
			p.log.Warn().Err(withCgroups).Msg("cgroups do not work here, so memory is polled and CPU cannot be limited")
		}
	}
	if err != nil {
		return false, fmt.Errorf("this host cannot start a local sandbox: %w%s", err, advice(err, readSysctl))
	}
	return transparent, nil
}

// tryWithRedirect starts a throwaway sandbox, and learns from it whether programs can do without the proxy.
func (p prober) tryWithRedirect(ctx context.Context, prepare func(*host.Launch) error) (transparent bool, err error) {
	err = p.try(ctx, func(launch *host.Launch) error {
		launch.Config.MustRedirect = true
		return prepare(launch)
	})
	if err == nil || !strings.Contains(err.Error(), standin.ErrNoRedirect.Error()) { // the guest's errors come as text
		return err == nil, err
	}
	p.log.Warn().Err(err).Msg("only programs that use HTTPS_PROXY can reach the network from a sandbox; " +
		"the others need the kernel's modules nf_tables, nft_chain_nat, nft_nat and nft_ct")
	return false, nil
}

func (p prober) try(ctx context.Context, prepare func(*host.Launch) error) (err error) {
	launch := &host.Launch{}
	defer launch.Close()
	if err := prepare(launch); err != nil {
		return err
	}
	group := p.limiter.group(rand.Text())
	defer func() { err = errors.Join(err, group.Remove(ctx)) }()
	if err := p.limiter.join(group, launch); err != nil {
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
