// Package confine turns a process in fresh Linux namespaces into a sandbox: it
// builds the root file system, gives up its privileges, and protects itself
// from children that have the same user.
package confine

// The sandbox's one user.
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

// A Plan says what a sandbox sees and is limited to. Descriptors are those
// that the guest inherits; zero stands for none.
type Plan struct {
	// Mounts are made in order.
	Mounts []Mount
	// Overlays makes each folder read-only, and has it show the files of a second one too.
	Overlays map[string]string
	// Masks are paths inside to cover with something empty, where they exist.
	Masks []string
	// Symlinks and Files are made in the root, from their paths and content.
	Symlinks, Files map[string]string
	// ShmBytes bounds /dev/shm.
	ShmBytes int64

	// CgroupTasks are the tasks files of the version 1 cgroups for jobs, and
	// CgroupDir is the folder of the version 2 one.
	CgroupTasks []int
	CgroupDir   int
	// Processes bounds processes and threads with RLIMIT_NPROC, for want of a cgroup.
	Processes int64
	// NoSetID refuses to make set-user-ID and set-group-ID files.
	NoSetID bool
}

// A Mount shows a host's file or folder inside.
type Mount struct {
	// Tree is a detached mount. Without one, the guest opens Source itself.
	Tree           int
	Source, Target string
	Writable       bool
	// Optional skips a Source that is missing or out of reach.
	Optional bool
}
