package wire

import "github.com/vmihailenco/msgpack/v5"

// A Policy says which operations are permitted, and for how long. A worker has
// one for each profile, and a request may carry another; both must then allow.
// The zero Policy permits commands, code and files, and no installs.
type Policy struct {
	// Timeout bounds one job. Zero sets no bound of its own.
	Timeout Millis `msgpack:"timeout_ms,omitempty"`
	// BackgroundTimeout replaces it for background jobs, shells and forwarded ports, unless it is zero.
	BackgroundTimeout Millis `msgpack:"background_timeout_ms,omitempty"`
	// Languages lists what code may be written in. Nil permits all that the
	// provider declares; a pointer to an empty list permits commands only.
	Languages *[]string `msgpack:"languages,omitempty"`
	// PackageInstall permits installs. Nil denies them.
	PackageInstall *InstallPolicy `msgpack:"package_install,omitempty"`
}

// EncodeMsgpack writes a pointer to a nil list as an empty list. The library
// would write nil, which reads back as all languages.
func (p Policy) EncodeMsgpack(enc *msgpack.Encoder) error {
	type fields Policy
	if p.Languages != nil && *p.Languages == nil {
		p.Languages = &[]string{}
	}
	return enc.Encode(fields(p))
}

// An InstallPolicy says which packages may be installed. The zero value permits none.
type InstallPolicy struct {
	Ecosystems []string `msgpack:"ecosystems,omitempty"`
	// Timeout replaces the Policy's for installs, unless it is zero.
	Timeout Millis `msgpack:"timeout_ms,omitempty"`
	// Allow and Deny hold package names or globs. An empty Allow permits any
	// name, and Deny wins.
	Allow []string `msgpack:"allow,omitempty"`
	Deny  []string `msgpack:"deny,omitempty"`
}

// The ecosystems that have a built-in rule.
const (
	EcosystemPython = "python"
	EcosystemNode   = "node"
	EcosystemGo     = "go"
	EcosystemCargo  = "cargo"
)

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
	// Background says that it can run background jobs.
	Background bool `msgpack:"background,omitempty"`
	// Movable says that any worker can reach a sandbox, not only the node that made it.
	Movable bool `msgpack:"movable,omitempty"`
	// Collects says that a job goes on without its worker, and that the next can collect it.
	Collects bool `msgpack:"collects,omitempty"`
	// Brokered says that its sandboxes can reach the worker's egress broker.
	Brokered bool `msgpack:"brokered,omitempty"`
	// Attached says that jobs run in someone else's environment, where nothing is ever killed.
	Attached bool `msgpack:"attached,omitempty"`
}
