package sandbox

import (
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// adaptToOlderGuest refuses a file operation that a guest of the last release would get wrong.
// Such a guest takes and sends whole folders, so this answers for it where a put waits to be told that.
func adaptToOlderGuest(job providers.Job) *wire.Error {
	switch r := job.Request; {
	case r.Op == wire.OpEdit:
		return wire.Errorf(wire.CodeCapabilityUnsupported, "an older worker started this sandbox, which cannot edit a file until it is next started; write the whole file instead")
	case r.Deletes():
		return wire.Errorf(wire.CodeCapabilityUnsupported, "an older worker started this sandbox, where a put cannot delete until it is next started; remove the folder, and then put it")
	case r.Op == wire.OpPut && r.Compares() && job.Stdout != nil:
		_, _ = job.Stdout.WriteAt([]byte{wire.SendArchive}, 0) // without it no input comes, which ends the job
	}
	return nil
}
