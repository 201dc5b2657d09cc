package wire

// The protocol versions. A request carries the lowest that can express it, and
// every new operation or request field raises the number.
const (
	// Protocol1 has commands, code, files, sessions and Python installs.
	Protocol1 = 1
	// Protocol2 adds the ecosystem of an install.
	Protocol2 = 2
	// Protocol3 adds contexts, background jobs, shells and forwarded ports.
	Protocol3 = 3
	// Protocol4 adds extensions.
	Protocol4 = 4
	// Protocol5 adds a sandbox's lifetime and terms.
	Protocol5 = 5
	// NewestProtocol is the highest version that this build serves.
	NewestProtocol = Protocol5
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

	OpShell   Op = "shell"   // runs a shell, or a command, on a terminal
	OpForward Op = "forward" // carries connections to Port, as yamux streams over its input and stdout

	OpSignal Op = "signal" // sends Signal to the job Target
	OpWrite  Op = "write"  // adds Input to its stdin
	OpResize Op = "resize" // changes the size of its Terminal
	OpLogs   Op = "logs"   // repeats its output From some offsets on

	OpPromote    Op = "promote"    // makes the module at Path an Extension, for a person to approve
	OpInvoke     Op = "invoke"     // runs it on Input
	OpExtensions Op = "extensions" // a query for the tenant's

	OpJobs     Op = "jobs" // lists the session's background jobs and shells
	OpKeep     Op = "keep" // sets the sandbox's Lifetime, or pauses it; with Terms, makes it first
	OpCancel   Op = "cancel"
	OpDestroy  Op = "destroy"
	OpSessions Op = "sessions" // a query: any worker answers it, and it is not logged
)

// IsFile reports whether o works on the workspace's files.
func (o Op) IsFile() bool {
	return o == OpPut || o == OpGet || o == OpList || o == OpStat || o == OpMkdir || o == OpMove || o == OpRemove
}

// Controls reports whether o acts on another job, its Target.
func (o Op) Controls() bool { return o == OpSignal || o == OpWrite || o == OpResize || o == OpLogs }

// RunsCode reports whether o starts programs of the sandbox's own.
func (o Op) RunsCode() bool { return o == OpRun || o == OpCode || o == OpInstall || o == OpShell }

// NeedsProfile reports whether o is judged by its profile's policy.
func (o Op) NeedsProfile() bool {
	return o.RunsCode() || o.IsFile() || o.Controls() || o == OpForward || o == OpPromote || o == OpInvoke || o == OpKeep
}

// IsQuery reports whether any worker answers o, and it is not logged.
func (o Op) IsQuery() bool { return o == OpSessions || o == OpExtensions }

// SandboxOps lists the operations that reach a sandbox in their session's turn.
func SandboxOps() []Op {
	return []Op{OpRun, OpCode, OpInstall, OpPut, OpGet, OpList, OpStat, OpMkdir, OpMove, OpRemove}
}

// AsideOps lists the operations that reach a sandbox out of turn, beside other jobs.
func AsideOps() []Op { return []Op{OpShell, OpForward, OpSignal, OpWrite, OpResize, OpLogs} }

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
	// Existing refuses to make a sandbox, where the session has none.
	Existing bool `msgpack:"existing,omitempty"`

	// A run has either Command, for the shell, or Argv.
	Command  string            `msgpack:"command,omitempty"`
	Argv     []string          `msgpack:"argv,omitempty"`
	Language string            `msgpack:"language,omitempty"`
	Code     string            `msgpack:"code,omitempty"`
	Env      map[string]string `msgpack:"env,omitempty"`
	Cwd      string            `msgpack:"cwd,omitempty"` // relative to the workspace, or absolute

	// Context names an interpreter that keeps its variables from one piece of code to the next.
	Context string `msgpack:"context,omitempty"`
	// Background frees the session's turn once the job has started. With no Input, its stdin stays open for writes.
	Background bool      `msgpack:"background,omitempty"`
	Terminal   *Terminal `msgpack:"terminal,omitempty"`
	Port       int       `msgpack:"port,omitempty"`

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

	Target string `msgpack:"target,omitempty"` // the id of the request to cancel or control
	// TargetHash, if set, is how that request's hash must start, so that a cancel spares another with the same id.
	TargetHash []byte   `msgpack:"target_hash,omitempty"`
	Signal     string   `msgpack:"signal,omitempty"` // one of Signals
	Close      bool     `msgpack:"close,omitempty"`  // ends the stdin, after a write
	From       *Offsets `msgpack:"from,omitempty"`

	Extension   string   `msgpack:"extension,omitempty"` // its name
	Description string   `msgpack:"description,omitempty"`
	Requested   []string `msgpack:"requested,omitempty"` // capabilities

	Terms    *Terms `msgpack:"terms,omitempty"`
	Lifetime Millis `msgpack:"lifetime_ms,omitempty"` // from now
	Extend   bool   `msgpack:"extend,omitempty"`      // never shortens it
	Pause    bool   `msgpack:"pause,omitempty"`

	Purge bool   `msgpack:"purge,omitempty"` // destroy the stored results too
	Force bool   `msgpack:"force,omitempty"` // destroy although the session's node is gone
	After string `msgpack:"after,omitempty"` // continues a list of sessions
}

// Protocol returns the lowest version that can express r.
func (r *ExecutionRequest) Protocol() int {
	switch {
	case r.Op == OpKeep, r.Existing, r.Terms != nil, r.Lifetime != 0, r.Extend, r.Pause:
		return Protocol5
	case r.Op == OpPromote, r.Op == OpInvoke, r.Op == OpExtensions, r.Extension != "", r.Description != "", len(r.Requested) > 0:
		return Protocol4
	case r.Aside(), r.Op == OpJobs, r.Context != "", r.Terminal != nil, r.Port != 0, r.Signal != "", r.Close, r.From != nil,
		r.Policy != nil && r.Policy.BackgroundTimeout != 0:
		return Protocol3
	case r.Ecosystem != "":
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

// Aside reports whether r's job runs beside the session's others.
func (r *ExecutionRequest) Aside() bool { return r.Lasting() || r.Op.Controls() || r.Op == OpKeep }

// Lasting reports whether r's job is bounded by the background timeout.
func (r *ExecutionRequest) Lasting() bool {
	return r.Background || r.Op == OpShell || r.Op == OpForward
}
