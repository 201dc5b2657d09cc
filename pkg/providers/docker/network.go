package docker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// redirectRetry is how long lookups fail at once after a sandbox could not be given its rules.
const redirectRetry = 5 * time.Second

// sharesKernel matches the runtimes whose containers are known to use the host's network stack, and so its nftables.
var sharesKernel = regexp.MustCompile(`\b(runc|crun|nvidia)\b`)

// A redirector gives containers with a read-only root the nftables rules that lead stand-in addresses to the guest.
// That takes NET_ADMIN, which a sandbox's container never has. So a short container of the empty image joins
// its network and adds them, when a job first looks up an allowed name. A start pays nothing.
type redirector struct {
	engine  *daemon
	runtime string
	log     zerolog.Logger
}

// works reports whether a profile's programs can do without the proxy, and warns if they have a network and cannot.
func (r redirector) works(ctx context.Context, info system.Info, program guestProgram, settings providers.Settings) bool {
	if !sharesKernel.MatchString(info.Runtimes[r.runtime].Path) {
		return false
	}
	if !settings.Network.Open && len(settings.Network.Allow) == 0 {
		return true // refusing a name takes no rules
	}
	err := r.probe(ctx, program, settings.Owner)
	if err != nil {
		r.log.Warn().Err(err).Msg("only programs that use HTTPS_PROXY can reach the network from a sandbox; the others need an engine " +
			"that allows NET_ADMIN and lets any user bind port 53, and the kernel's modules nf_tables, nft_chain_nat, nft_nat and nft_ct")
	}
	return err == nil
}

// redirecting holds the engines and runtimes that have passed the probe, since many profiles share one.
var redirecting sync.Map

func (r redirector) probe(ctx context.Context, program guestProgram, owner string) error {
	key := r.engine.DaemonHost() + " " + r.runtime
	if _, passed := redirecting.Load(key); passed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := r.engine.ensureEmptyImage(ctx)
	files, unread := program.seedArchive(false, nil)
	if err := errors.Join(err, unread); err != nil {
		return err
	}
	b := throwawayBox(owner)
	config, host := r.spec(b, guest.CommandProbeRedirect)
	host.Mounts = []mount.Mount{wholeVolume(b, false)}
	useResolver(host)
	if _, err := r.engine.run(ctx, config, host, files); err != nil {
		return err
	}
	redirecting.Store(key, true)
	return nil
}

func (r redirector) spec(b box, command string) (*dockercontainer.Config, *dockercontainer.HostConfig) {
	config, host := guestConfig(b, emptyImage, command), confined()
	config.User, host.CapAdd, host.Runtime = "0:0", []string{"NET_ADMIN"}, r.runtime
	return config, host
}

// redirect runs the volume's own guest, which no job can write to. It does no harm if the container has its rules already.
func (r redirector) redirect(b box, id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	if _, err := r.engine.ensureEmptyImage(ctx); err != nil {
		return err
	}
	config, host := r.spec(b, guest.CommandRedirect)
	host.NetworkMode, host.Mounts = dockercontainer.NetworkMode("container:"+id), []mount.Mount{wholeVolume(b, true)}
	_, err := r.engine.run(ctx, config, host, nil)
	return err
}

// onFirstLookup returns an Egress that allows no name until the container has its rules. A guest's lookups come one at a time.
func (r redirector) onFirstLookup(e *providers.Egress, b box, id string) *providers.Egress {
	if e == nil {
		return nil
	}
	var done bool
	var failed time.Time
	wrapped := *e
	wrapped.AllowsName = func(name string) bool {
		if !e.AllowsName(name) {
			return false
		}
		if done || time.Since(failed) < redirectRetry {
			return done
		}
		err := r.redirect(b, id)
		if err != nil {
			failed = time.Now()
			r.log.Warn().Err(err).Str("container", b.name).Msg("could not redirect a sandbox's connections, so its lookups fail; its proxy still works")
		}
		done = err == nil
		return done
	}
	return &wrapped
}

// useResolver has the engine write a resolv.conf that names the guest, with none of the host's search domains and options.
func useResolver(host *dockercontainer.HostConfig) {
	const longestWait = 30 // that a resolver takes, in seconds. The first lookup waits for a container.
	host.DNS, host.DNSSearch = []string{standin.ResolverAddress.Addr().String()}, []string{"."}
	host.DNSOptions = []string{fmt.Sprint("timeout:", longestWait)}
}
