package wire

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
