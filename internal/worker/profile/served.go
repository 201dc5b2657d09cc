package profile

import (
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ServedAt returns the public part of the profile, without what a worker that is held at a protocol would refuse.
func (p *Profile) ServedAt(protocol int) wire.Profile {
	tooNew := func(r wire.ExecutionRequest) bool { return r.Protocol() > protocol }
	public := p.Public
	can := &public.Capabilities
	can.Operations = slices.DeleteFunc(slices.Clone(can.Operations), func(op wire.Op) bool { return tooNew(wire.ExecutionRequest{Op: op}) })
	can.Ecosystems = slices.DeleteFunc(slices.Clone(can.Ecosystems), func(name string) bool {
		return name != wire.EcosystemPython && tooNew(wire.ExecutionRequest{Ecosystem: name})
	})
	can.Contexts = slices.DeleteFunc(slices.Clone(can.Contexts), func(name string) bool {
		return tooNew(wire.ExecutionRequest{Language: name, Context: name})
	})
	can.Background = can.Background && !tooNew(wire.ExecutionRequest{Background: true})
	can.Conditions = can.Conditions && !tooNew(wire.ExecutionRequest{Conditions: []wire.Condition{{}}})
	if tooNew(wire.ExecutionRequest{Op: wire.OpCredential}) {
		public.Credentials = nil
	}
	if protocol < wire.Protocol9 {
		public.Images = nil
	}
	if protocol < wire.Protocol10 {
		can.Snapshots, can.Mounts, can.Syncs = false, false, false
	}
	return public
}
