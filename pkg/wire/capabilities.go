package wire

// An Isolation names what separates a sandbox from its host.
type Isolation string

// The isolation tiers.
const (
	IsolationNone       Isolation = "none"
	IsolationExternal   Isolation = "external" // whatever the owner of an attached environment set up
	IsolationNamespaces Isolation = "namespaces"
	IsolationContainer  Isolation = "container"
	IsolationGVisor     Isolation = "gvisor" // a kernel of its own, in user space
)

// A Limit is a policy setting that a provider may or may not enforce, named by
// its configuration key.
type Limit string

// The limits.
const (
	LimitMemory  Limit = "memory_mb"
	LimitCPU     Limit = "cpu"
	LimitPids    Limit = "pids"
	LimitDisk    Limit = "disk_mb"
	LimitNetwork Limit = "network_egress"
	LimitFSRead  Limit = "fs_allow_read"
	LimitFSWrite Limit = "fs_allow_write"
)

// Capabilities say what one configured provider can do. The zero value promises nothing.
type Capabilities struct {
	// Operations lists those of the operations that reach a sandbox which it can carry out.
	Operations []Op      `msgpack:"operations,omitempty"`
	Languages  []string  `msgpack:"languages,omitempty"`
	Ecosystems []string  `msgpack:"ecosystems,omitempty"`
	Isolation  Isolation `msgpack:"isolation,omitempty"`
	Enforces   []Limit   `msgpack:"enforces,omitempty"`
	// Contexts lists the languages that can keep their variables.
	Contexts []string `msgpack:"contexts,omitempty"`
	// Conditions says that an install heeds those of its request, or else refuses it.
	Conditions bool `msgpack:"conditions,omitempty"`
	// Syncs says that a put or get heeds its request's Sync, or else has the same outcome or refuses it.
	Syncs bool `msgpack:"syncs,omitempty"`
	// Background says that it can run background jobs.
	Background bool `msgpack:"background,omitempty"`
	// Movable says that any worker can reach a sandbox, not only the node that made it.
	Movable bool `msgpack:"movable,omitempty"`
	// Collects says that a job goes on without its worker, and that the next can collect it.
	Collects bool `msgpack:"collects,omitempty"`
	// Brokered says that its sandboxes can reach the worker's egress broker.
	Brokered bool `msgpack:"brokered,omitempty"`
	// Transparent says that programs reach the broker without using the proxy, over any TCP protocol. It needs Brokered.
	Transparent bool `msgpack:"transparent,omitempty"`
	// Images says that a session can choose its image, and WritableRoot that its sandboxes have a root user and any other.
	Images       bool `msgpack:"images,omitempty"`
	WritableRoot bool `msgpack:"writable_root,omitempty"`
	// DefaultImage is the normalised reference of the image that a session gets if it chooses none. It needs Images.
	DefaultImage string `msgpack:"default_image,omitempty"`
	// DefaultImageID tells builds of that image apart, if the provider gives sessions no digest of it and had it at start-up.
	DefaultImageID string `msgpack:"default_image_id,omitempty"`
	// Snapshots says that a session can be made into a snapshot and start from one, and Mounts that it can mount one.
	Snapshots bool `msgpack:"snapshots,omitempty"`
	Mounts    bool `msgpack:"mounts,omitempty"`
	// Attached says that jobs run in someone else's environment, where nothing is ever killed.
	Attached bool `msgpack:"attached,omitempty"`
}
