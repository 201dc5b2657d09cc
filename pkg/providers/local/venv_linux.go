package local

import (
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

// A venvHook adds a session's packages to the host's virtual environment, if the profile's Python is in one.
type venvHook struct {
	venv  program.Venv
	hooks program.VenvHooks
}

// choose prefers the inner hook, which no variable can undo. That takes an overlay, which would make a writable
// share read-only or hide one inside it, and which a host may refuse. try starts a sandbox with the present choice.
func (v *venvHook) choose(shares []confine.Mount, try func() error) {
	if v.venv.Root == "" {
		return
	}
	v.hooks = program.VenvHooks{Inner: true}
	inTheWay := slices.ContainsFunc(shares, func(m confine.Mount) bool {
		return m.Writable && contains(m.Target, v.venv.SitePackages()) || contains(v.venv.SitePackages(), m.Target)
	})
	if inTheWay || try() != nil {
		v.hooks = program.VenvHooks{Outer: hookFolder}
	}
}

func (v *venvHook) plan(plan *confine.Plan) {
	var files map[string]string
	switch venv := v.venv; {
	case v.hooks.Inner:
		files = venv.InnerHook(confine.Home)
		plan.Overlays = map[string]string{venv.SitePackages(): hookFolder}
	case v.hooks.Outer != "":
		files = venv.OuterHook(confine.Home)
	}
	for name, content := range files {
		plan.Files[filepath.Join(hookFolder, name)] = content
	}
}

func (v *venvHook) record(place host.Place) error {
	if v.venv.Root == "" {
		return nil
	}
	return place.Store(hooksFile, v.hooks)
}

func (v *venvHook) recorded(place host.Place) (hooks program.VenvHooks) {
	if v.venv.Root != "" {
		_ = place.Load(hooksFile, &hooks) // with none, PYTHONPATH stands in
	}
	return hooks
}
