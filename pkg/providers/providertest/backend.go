package providertest

import (
	"errors"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Backend says how to reach the provider under test. Its functions act on the
// back end from outside, without the provider, and return when the deed is done.
// All but CheckNetwork, HostOwner and CPUTime are required, unless AttachTo is set.
type Backend struct {
	// Bin is the folder of the worker, guest and submit programs. The worker may be your own.
	Bin string
	// Type is a profile's type, and Block the YAML of the block of that name, not indented.
	Type, Block string
	// AttachTo makes each profile an attached one. Each session must still start in a folder of its own.
	AttachTo string
	// Env holds NAME=VALUE pairs for the worker.
	Env []string
	// Parallel bounds the checks that run at once. Zero leaves that to -test.parallel.
	Parallel int
	// Select, if set, picks the checks to run by their names, such as "Limits/TheNetworkIsDenied".
	Select func(check string) bool

	// Claims is the least that the provider must advertise. The checks follow what it does advertise,
	// so without this one that has lost a limit or an operation would still pass.
	Claims wire.Capabilities
	// WritableRoot sets writable_root in each profile, and adds the checks of what root can and cannot do.
	// Block must then name an image whose user is root, and Bin must hold yardctl too.
	WritableRoot bool
	// AsksRegistry says that the provider asks the registry for each new session, even of a digest that it has.
	AsksRegistry bool
	// KeepsTemp says that a sandbox's TMPDIR is on its volume.
	KeepsTemp bool

	// Freeze suspends the guest of a session's running sandbox.
	Freeze func(t *testing.T, s *Session)
	// RemoveCompute removes a session's running compute, and keeps its volume.
	RemoveCompute func(t *testing.T, s *Session)
	// RemoveVolume removes a session's volume. It follows RemoveCompute.
	RemoveVolume func(t *testing.T, s *Session)
	// Computes gives the scope of each container, pod or guest, running or not,
	// and Volumes that of each volume. Those of other fleets may be among them.
	Computes, Volumes func(t *testing.T, f *Fleet) []wire.Digest
	// Bystander starts compute that resembles the fleet's but is someone else's,
	// and removes it when the test ends. It returns a check that it still runs.
	Bystander func(t *testing.T, f *Fleet) (wantUntouched func())

	// CheckNetwork checks that a session's running sandbox is denied the network,
	// if the provider claims that. Nil requires that it has only a loopback interface.
	CheckNetwork func(t *testing.T, s *Session)
	// HostOwner gives the owner, on the host, of a file in a session's workspace. Nil has root make one in a shared folder.
	HostOwner func(t *testing.T, s *Session, name string) (uid, gid int)
	// CPUTime gives what a session's running sandbox has used so far. Nil goes by
	// the sandbox's own clock, which under gVisor counts time spent throttled.
	CPUTime func(t *testing.T, s *Session) time.Duration
}

func (b Backend) validate() error {
	switch {
	case b.Bin == "" || b.Type == "" || b.Parallel < 0:
		return errors.New("a Backend needs Bin and Type, and a Parallel that is not negative")
	case b.AttachTo != "":
	case b.Freeze == nil || b.RemoveCompute == nil || b.RemoveVolume == nil || b.Computes == nil || b.Volumes == nil || b.Bystander == nil:
		return errors.New("a Backend needs Freeze, RemoveCompute, RemoveVolume, Computes, Volumes and Bystander")
	}
	return nil
}
