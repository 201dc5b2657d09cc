package wire

// The protocol versions. A request carries the lowest that can express it, and
// every new operation or request field raises the number.
const (
	// Protocol1 has commands, code, files, sessions and Python installs.
	Protocol1 = 1
	// Protocol2 adds the ecosystem of an install.
	Protocol2 = 2
	// NewestProtocol is the highest version that this build serves.
	NewestProtocol = Protocol2
)

// An Op is what a request asks for.
type Op string

// The operations.
const (
	OpRun     Op = "run"
	OpCode    Op = "code"
	OpInstall Op = "install"

	OpPut    Op = "put"   // writes the input to Path
	OpGet    Op = "get"   // writes Path to stdout, and describes it in Result.File
	OpList   Op = "ls"    // writes a FileEntry for each child of Path to stdout
	OpStat   Op = "stat"  // writes the FileEntry of Path to stdout
	OpMkdir  Op = "mkdir" // makes Path and its parents
	OpMove   Op = "mv"    // renames Path to To
	OpRemove Op = "rm"    // removes Path and all below it

	OpCancel   Op = "cancel"
	OpDestroy  Op = "destroy"
	OpSessions Op = "sessions" // a query: any worker answers it, and it is not logged
)

// IsFile reports whether o works on the workspace's files.
func (o Op) IsFile() bool {
	return o == OpPut || o == OpGet || o == OpList || o == OpStat || o == OpMkdir || o == OpMove || o == OpRemove
}

// ReachesSandbox reports whether a provider's Sandbox carries o out.
func (o Op) ReachesSandbox() bool { return o == OpRun || o == OpCode || o == OpInstall || o.IsFile() }

// SandboxOps lists the operations that reach a sandbox.
func SandboxOps() []Op {
	return []Op{OpRun, OpCode, OpInstall, OpPut, OpGet, OpList, OpStat, OpMkdir, OpMove, OpRemove}
}

// An ExecutionRequest is the body of an Envelope. Each operation takes only its
// own fields: see Validate.
type ExecutionRequest struct {
	Op      Op       `msgpack:"op"`
	Profile string   `msgpack:"profile,omitempty"`
	Session string   `msgpack:"session,omitempty"`
	User    string   `msgpack:"user,omitempty"` // the end user acted for, if any
	Groups  []string `msgpack:"groups,omitempty"`

	// Timeout and Policy can only narrow the worker's.
	Timeout Millis  `msgpack:"timeout_ms,omitempty"`
	Policy  *Policy `msgpack:"policy,omitempty"`
	// RetrySafe lets the job run again if its sandbox is lost while it runs.
	RetrySafe bool `msgpack:"retry_safe,omitempty"`

	// A run has either Command, for the shell, or Argv.
	Command  string            `msgpack:"command,omitempty"`
	Argv     []string          `msgpack:"argv,omitempty"`
	Language string            `msgpack:"language,omitempty"`
	Code     string            `msgpack:"code,omitempty"`
	Env      map[string]string `msgpack:"env,omitempty"`
	Cwd      string            `msgpack:"cwd,omitempty"` // relative to the workspace, or absolute

	// Input is a program's stdin or the content of a put. With StreamInput it
	// comes over the channel instead.
	Input       []byte `msgpack:"input,omitempty"`
	StreamInput bool   `msgpack:"stream_input,omitempty"`

	Ecosystem string   `msgpack:"ecosystem,omitempty"` // empty means Python
	Packages  []string `msgpack:"packages,omitempty"`
	DryRun    bool     `msgpack:"dry_run,omitempty"`

	Path string   `msgpack:"path,omitempty"` // relative to the workspace, or absolute within it
	To   string   `msgpack:"to,omitempty"`
	File *Content `msgpack:"file,omitempty"` // what a put's input must be

	Target string `msgpack:"target,omitempty"` // the id of the request to cancel
	// TargetHash, if set, is how that request's hash must start, so that a cancel spares another with the same id.
	TargetHash []byte `msgpack:"target_hash,omitempty"`

	Purge bool   `msgpack:"purge,omitempty"` // destroy the stored results too
	Force bool   `msgpack:"force,omitempty"` // destroy although the session's node is gone
	After string `msgpack:"after,omitempty"` // continues a list of sessions
}

// Protocol returns the lowest version that can express r.
func (r *ExecutionRequest) Protocol() int {
	if r.Ecosystem != "" {
		return Protocol2
	}
	return Protocol1
}

// InstallEcosystem returns the ecosystem that an install is for.
func (r *ExecutionRequest) InstallEcosystem() string {
	if r.Ecosystem == "" {
		return EcosystemPython
	}
	return r.Ecosystem
}

// Ordered reports whether r waits for its session's turn.
func (r *ExecutionRequest) Ordered() bool {
	return r.Op != OpCancel && r.Op != OpSessions && !r.DryRun
}
