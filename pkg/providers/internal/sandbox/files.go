package sandbox

import (
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// adaptToOlderGuest refuses a file operation that a guest of the last release would get wrong.
func adaptToOlderGuest(job providers.Job) *wire.Error {
	if job.Request.Op == wire.OpEdit {
		return wire.Errorf(wire.CodeCapabilityUnsupported, "an older worker started this sandbox, which cannot edit a file until it is next started; write the whole file instead")
	}
	return nil
}
