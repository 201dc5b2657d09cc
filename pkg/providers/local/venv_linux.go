package local

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
)

const (
	// hooksFile, in a running sandbox's folder, holds its program.VenvHooks.
	hooksFile = "venv.json"
	// hookFolder is where a sandbox has the files of its hook.
	hookFolder = "/.sandyard/python"
)

// chooseVenvHook prefers the inner hook, which no variable can undo. That takes an
// overlay, which would make a writable share read-only or hide one inside it, and which a host may refuse.
func (b *backend) chooseVenvHook(ctx context.Context) {
	venv := b.site.Venv
	if venv.Root == "" {
		return
	}
	b.hooks = program.VenvHooks{Inner: true}
	inTheWay := slices.ContainsFunc(b.views.latest().shares, func(m confine.Mount) bool {
		return m.Writable && contains(m.Target, venv.SitePackages()) || contains(venv.SitePackages(), m.Target)
	})
	if inTheWay || b.try(ctx, b.confine) != nil {
		b.hooks = program.VenvHooks{Outer: hookFolder}
	}
}

func (b *backend) planVenvHook(plan *confine.Plan) {
	var files map[string]string
	switch venv := b.site.Venv; {
	case b.hooks.Inner:
		files = venv.InnerHook(confine.Home)
		plan.Overlays = map[string]string{venv.SitePackages(): hookFolder}
	case b.hooks.Outer != "":
		files = venv.OuterHook(confine.Home)
	}
	for name, content := range files {
		plan.Files[filepath.Join(hookFolder, name)] = content
	}
}

func (b *backend) recordVenvHook(place host.Place) error {
	if b.site.Venv.Root == "" {
		return nil
	}
	return place.Store(hooksFile, b.hooks)
}

// Site goes by the hooks that the running sandbox was started with.
func (b *backend) Site(place host.Place) program.Site {
	site := b.site
	if site.Venv.Root != "" {
		_ = place.Load(hooksFile, &site.VenvHooks) // with none, PYTHONPATH stands in
	}
	return site
}
