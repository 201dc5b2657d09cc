// Package subprocess runs jobs as ordinary processes of the worker's user, each
// scope in folders of its own. It isolates nothing: a job can read the worker's
// keys and do all that the worker can. Use it only for code that you trust.
package subprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var _ providers.Factory = New

// New is the providers.Factory of the type subprocess.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	settings, err := host.Settle(settings, &struct{}{})
	if err != nil {
		return nil, err
	}
	site := program.Site{
		User: cmp.Or(os.Getenv("USER"), "agent"), Env: settings.Env,
		Path: settings.Path, SystemPath: slices.Concat([]string{"/opt/homebrew/bin"}, program.SystemPath),
	}
	site.Toolchain, err = program.FromHost(settings.Toolchain, slices.Concat(site.Path, site.SystemPath), func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	if err := (&host.Launch{Path: settings.Guest}).Try(ctx); err != nil {
		return nil, fmt.Errorf("start the guest program %s: %w", settings.Guest, err)
	}
	capabilities := site.Capabilities()
	capabilities.Isolation = wire.IsolationNone
	return host.New(settings, capabilities, &backend{guest: settings.Guest, site: site}), nil
}

type backend struct {
	guest string
	site  program.Site
}

func (b *backend) Site(place host.Place) program.Site {
	site := b.site
	site.Home, site.Temp = place.Home(), place.Temp()
	useVenvHook(&site, place)
	return site
}

func (b *backend) Prepare(place host.Place, launch *host.Launch) error {
	launch.Path = b.guest
	launch.Config.Executable, launch.Config.Workspace, launch.Config.Temp = b.guest, place.Workspace(), place.Temp()
	err := os.Symlink(filepath.Join(filepath.Base(place.Home()), program.NodeModules), filepath.Join(place.Volume, "node_modules"))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return writeVenvHook(b.site.Venv, place)
}

func (*backend) Observer(host.Place) func(uint64) []wire.Notice { return nil }

func (*backend) Exposed(process.Identity) []string { return nil }

func (*backend) Kill(ctx context.Context, guest process.Identity, family process.Family) error {
	return process.KillFamily(ctx, guest, family)
}

func (*backend) Release(context.Context, host.Place) error { return nil }
