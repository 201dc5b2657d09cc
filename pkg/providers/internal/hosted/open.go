package hosted

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	instance, err := p.get(ctx, ref.Handle)
	if ref.Existing && (errors.Is(err, ErrMissing) || err == nil && !instance.Running) {
		return nil, providers.ErrGone
	}
	made, replaced := false, false
	if errors.Is(err, ErrMissing) {
		instance, made, err = p.findOrCreate(ctx, ref)
		replaced = ref.Handle != "" // whatever the handle named has gone
	}
	if err != nil {
		return nil, err
	}
	if instance.Labels[labelNetwork] != p.options.Network.digest() {
		return nil, p.retire(ctx, instance, ref)
	}
	options := remote.Options{
		Settings: p.settings, Handle: providers.Handle(instance.ID), Created: made || replaced,
		Generation: ref.Generation, Existing: ref.Existing, Started: !instance.Running, ConfigHash: p.configHash(),
		Root: ".sandyard", Workspace: p.options.Workspace, UploadToWorkspace: p.options.UploadToWorkspace,
	}
	attached, err := p.attach(ctx, options)
	if err == nil && attached.Stale() && !ref.Existing {
		if err = p.service.Stop(ctx, instance.ID); err == nil {
			options.Started = true
			attached, err = p.attach(ctx, options)
		}
	}
	if err != nil && made { // no record will name it, and it holds nothing
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		err = errors.Join(err, unlessMissing(p.service.Delete(ctx, instance.ID)))
	}
	if err != nil {
		return nil, err
	}
	return p.keep(attached), nil
}

// retire stops a sandbox that has an earlier network policy, so that nothing runs on under that.
func (p *provider) retire(ctx context.Context, instance Instance, ref providers.Ref) error {
	if instance.Running {
		if err := p.service.Stop(ctx, instance.ID); err != nil {
			return err
		}
	}
	if ref.Existing {
		return providers.ErrGone
	}
	return wire.Errorf(wire.CodePolicyUnenforceable, "the session's sandbox was made under another network policy than its profile has now, "+
		"and keeps it; use another session, or destroy this one")
}

// findOrCreate finds the sandbox of a worker that died before it could record it.
func (p *provider) findOrCreate(ctx context.Context, ref providers.Ref) (instance Instance, made bool, err error) {
	scope := ref.Scope.String()
	found, err := p.ofScope(ctx, scope)
	if err != nil {
		return instance, false, err
	}
	if len(found) > 0 {
		return found[0], false, nil
	}
	if ref.Progress != nil {
		ref.Progress("creating the sandbox")
	}
	name := "sandyard-" + confighash.Of([]string{p.owner, scope})
	instance, err = p.service.Create(ctx, name, map[string]string{labelOwner: p.owner, labelScope: scope, labelNetwork: p.options.Network.digest()})
	return instance, true, err
}

func (p *provider) attach(ctx context.Context, options remote.Options) (*remote.Sandbox, error) {
	machine, err := p.service.Connect(ctx, string(options.Handle))
	if err != nil {
		return nil, err
	}
	attached, err := remote.Attach(ctx, machine, options)
	if err != nil || options.Existing || !p.mustProbe() {
		return attached, err
	}
	err = p.checkCutOff(ctx, machine)
	if wire.CodeOf(err) == wire.CodePolicyUnenforceable { // so that nothing runs on with a network
		err = errors.Join(err, p.service.Stop(ctx, string(options.Handle)))
	}
	return attached, err
}

// configHash covers the settings that processes left running would otherwise keep.
func (p *provider) configHash() string {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(p.settings.Env)) {
		env = append(env, name+"="+p.settings.Env[name])
	}
	return confighash.Of([][]string{env, p.settings.Path, {p.options.Workspace}})
}
