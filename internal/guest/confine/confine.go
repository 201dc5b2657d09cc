// Package confine turns a process in fresh Linux namespaces into a sandbox: it
// builds the root file system, gives up its privileges, and protects itself
// from children that have the same user.
package confine

import "github.com/sandyard-project/sandyard/internal/common/overlay"

// The sandbox's one user, unless its root is writable.
const (
	UID  = 1000
	User = "agent"
	Home = "/home/" + User
)

// Temp is where a sandbox keeps temporary files. It is on the volume, and so outlasts a stop.
const Temp = "/tmp"

// Hostname is every sandbox's.
const Hostname = "sandbox"

// GuestPath is where a sandbox sees the guest program.
const GuestPath = "/.sandyard/guest"

// runFolder is where the guest keeps files that jobs read, out of the way of their /tmp.
const runFolder = "/.sandyard/run"

// A Plan says what a sandbox sees and is limited to. Descriptors are those
// that the guest inherits; zero stands for none.
type Plan struct {
	// Root is the image beneath the mounts. With none, the root is empty.
	Root *Root
	// HasBase says that this is the rest of a Split, whose base the guest has built.
	HasBase bool
	// Mounts are made in order, but for the optional ones, which may be made first.
	Mounts []Mount
	// Overlays makes each folder read-only, and has it show the files of a second one too.
	Overlays map[string]string
	// Masks are paths inside to cover with something empty, where they exist.
	Masks []string
	// Symlinks and Files are made in the root, from their paths and content.
	Symlinks, Files map[string]string
	// ShmBytes bounds /dev/shm.
	ShmBytes int64
	// Shown are the limits that programs can look up.
	Shown ShownLimits
	// Trust is set if the worker has roots for the sandbox. AddRoots sets it.
	Trust *Trust

	// CgroupTasks are the tasks files of the version 1 cgroups for jobs, and
	// Cgroup is the folder of the version 2 one.
	CgroupTasks []int
	Cgroup      Mount
	// CgroupDir is that folder as the last release passes it, when its worker outlasts its guest program.
	CgroupDir int
	// Processes bounds processes and threads with RLIMIT_NPROC, for want of a cgroup.
	Processes int64
	// NoSetID refuses to make set-user-ID and set-group-ID files.
	NoSetID bool
}

// ShownLimits are a sandbox's limits, as a version 2 cgroup's files would give them.
type ShownLimits struct {
	// Hierarchy is where the host has version 2 mounted. If it is empty, nothing is shown.
	Hierarchy string
	// Files are named as in the top of a hierarchy.
	Files map[string]string
}

// A Root is an image as a sandbox's root file system.
type Root struct {
	// Tree is a detached mount of it. Without one, the guest mounts Overlay itself.
	Tree    int
	Overlay overlay.Spec
	// Writable keeps it so, and makes the guest the root of its user namespace, so that jobs can be any user.
	Writable bool
	// New says that no job has run on it yet.
	New bool
	// Unchanged says that it has never been writable before, though jobs may have run on it.
	Unchanged bool
	// Files replace the image's, and Defaults are added where it has none. A writable root gets them only when it is new or unchanged.
	Files, Defaults map[string]string
	// Symlinks are added at the top of a read-only root, where it has nothing of that name.
	Symlinks map[string]string
	// NeedsBundle gives a read-only root a bundle of roots if it has none.
	NeedsBundle bool
}

func (p *Plan) hasWritableRoot() bool { return p.Root != nil && p.Root.Writable }

// A Mount shows a host's file or folder inside.
type Mount struct {
	// Tree is a detached mount. Without one, the guest opens Source itself.
	Tree           int
	Source, Target string
	Writable       bool
	// Optional skips a Source that is missing or out of reach.
	Optional bool
	// Volume marks a folder of the sandbox's own. It starts with what a new Root has at Target.
	Volume bool
}
