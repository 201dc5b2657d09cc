package wire

import (
	"maps"
	"slices"
	"strings"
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
	OpEdit   Op = "edit"  // makes an Edit in the file at Path, and says where on stdout

	OpShell   Op = "shell"   // runs a shell, or a command, on a terminal
	OpForward Op = "forward" // carries connections to Port, as yamux streams over its input and stdout

	OpSignal Op = "signal" // sends Signal to the job Target
	OpWrite  Op = "write"  // adds Input to its stdin
	OpResize Op = "resize" // changes the size of its Terminal
	OpLogs   Op = "logs"   // repeats its output From some offsets on

	OpPromote    Op = "promote"    // makes the module at Path an Extension, for a person to approve
	OpInvoke     Op = "invoke"     // runs it on Input
	OpExtensions Op = "extensions" // a query for the tenant's

	OpCredential Op = "credential" // sets the session's Credential to a Sealed value, or removes it

	OpSnapshot       Op = "snapshot"    // stores the session's files, as Save says
	OpFork           Op = "fork"        // makes the session from Snapshot, and starts nothing
	OpRestore        Op = "restore"     // replaces the session's files with Snapshot, and returns a snapshot of the old ones
	OpSnapshots      Op = "snapshots"   // a query for those that the caller may use
	OpRemoveSnapshot Op = "snapshot_rm" // hides Snapshot from all but the sessions that are made from it
	OpExport         Op = "export"      // writes Snapshot to stdout, as the tar of an OCI image layout
	OpImport         Op = "import"      // stores such a tar, its input, as Save says

	OpJobs     Op = "jobs" // lists the session's background jobs and shells
	OpKeep     Op = "keep" // sets the sandbox's Lifetime, or pauses it; with Terms, makes it first
	OpCancel   Op = "cancel"
	OpDestroy  Op = "destroy"
	OpSessions Op = "sessions" // a query: any worker answers it, and it is not logged
)

// An operation is one row of the table.
type operation struct {
	// protocol is the version that brought it.
	protocol int
	class    class
	// fields names those of a request that it takes, beside commonFields.
	fields string
	// validate checks them. It is nil if any value will do.
	validate func(*ExecutionRequest) error
}

// A class says what an operation acts on. The zero class is judged by the profile's policy, as is an unknown operation.
type class int

const (
	classOther   class = iota
	classCode          // starts programs of the sandbox's own
	classFile          // works on the sandbox's files
	classControl       // acts on another job, its Target
	classSession       // needs no profile, so that it works whatever became of that
	classQuery         // needs no profile either: any worker answers it, and it is not logged
)

// commonFields may be set whatever the operation.
const commonFields = "op profile session user groups timeout_ms policy retry_safe existing"

var operations = map[Op]operation{
	OpRun:     {Protocol1, classCode, "image snapshot mounts as command argv env cwd input stream_input background context", validateRun},
	OpCode:    {Protocol1, classCode, "image snapshot mounts as language code env cwd input stream_input background context", validateCode},
	OpInstall: {Protocol1, classCode, "image snapshot mounts as ecosystem packages dry_run conditions", validateInstall},

	OpPut:    {Protocol1, classFile, "image snapshot mounts as anywhere path file input stream_input sync", validatePut},
	OpGet:    {Protocol1, classFile, "image snapshot mounts as anywhere path stream_input sync", validateGet},
	OpList:   {Protocol1, classFile, "image snapshot mounts as anywhere path", validateFile},
	OpStat:   {Protocol1, classFile, "image snapshot mounts as anywhere path", validateFile},
	OpMkdir:  {Protocol1, classFile, "image snapshot mounts as anywhere path", validateFile},
	OpMove:   {Protocol1, classFile, "image snapshot mounts as anywhere path to", validateMove},
	OpRemove: {Protocol1, classFile, "image snapshot mounts as anywhere path", validateFile},
	OpEdit:   {Protocol10, classFile, "image snapshot mounts as anywhere path edit", validateEdit},

	OpShell:   {Protocol3, classCode, "image snapshot mounts as command argv env cwd stream_input terminal", validateShell},
	OpForward: {Protocol3, classOther, "port stream_input", validateForward},

	OpSignal: {Protocol3, classControl, "target target_hash signal", validateSignal},
	OpWrite:  {Protocol3, classControl, "target target_hash input close", validateTarget},
	OpResize: {Protocol3, classControl, "target target_hash terminal", validateResize},
	OpLogs:   {Protocol3, classControl, "target target_hash from", validateLogs},

	OpPromote:    {Protocol4, classOther, "path extension description requested", validatePromote},
	OpInvoke:     {Protocol4, classOther, "extension input", validateInvoke},
	OpExtensions: {Protocol4, classQuery, "", nil},

	OpCredential: {Protocol8, classOther, "credential sealed fingerprint lifetime_ms remove", validateCredential},

	OpSnapshot:       {Protocol10, classOther, "save", validateSave},
	OpFork:           {Protocol10, classOther, "snapshot mounts", validateSource},
	OpRestore:        {Protocol10, classOther, "snapshot save", validateRestore},
	OpSnapshots:      {Protocol10, classQuery, "snapshot after steps", validateSessions},
	OpRemoveSnapshot: {Protocol10, classSession, "snapshot", validateSource},
	OpExport:         {Protocol10, classOther, "snapshot", validateSource},
	OpImport:         {Protocol10, classOther, "save file input stream_input", validateSave},

	OpJobs:     {Protocol3, classSession, "", nil},
	OpKeep:     {Protocol5, classOther, "image snapshot mounts terms lifetime_ms extend pause", validateKeep},
	OpCancel:   {Protocol1, classSession, "target target_hash", validateTarget},
	OpDestroy:  {Protocol1, classSession, "purge force", nil},
	OpSessions: {Protocol1, classQuery, "after", validateSessions},
}

// Ops lists all operations, sorted.
func Ops() []Op { return slices.Sorted(maps.Keys(operations)) }

// Takes reports whether a request for o may set the field with this name on the wire.
func (o Op) Takes(field string) bool {
	for _, fields := range [...]string{commonFields, operations[o].fields} {
		for name := range strings.FieldsSeq(fields) {
			if name == field {
				return true
			}
		}
	}
	return false
}

// IsFile reports whether o works on the workspace's files.
func (o Op) IsFile() bool { return operations[o].class == classFile }

// Controls reports whether o acts on another job, its Target.
func (o Op) Controls() bool { return operations[o].class == classControl }

// RunsCode reports whether o starts programs of the sandbox's own.
func (o Op) RunsCode() bool { return operations[o].class == classCode }

// IsQuery reports whether any worker answers o, and it is not logged.
func (o Op) IsQuery() bool { return operations[o].class == classQuery }

// MakesSandbox reports whether a request for o says what the session's sandbox is made from, if it has none yet.
func (o Op) MakesSandbox() bool { return o.Takes("mounts") }

// MovesSnapshot reports whether o may have to read or write all of a snapshot's files.
func (o Op) MovesSnapshot() bool {
	return o == OpSnapshot || o == OpRestore || o == OpExport || o == OpImport
}

// NeedsProfile reports whether o is judged by its profile's policy.
func (o Op) NeedsProfile() bool { return operations[o].class != classSession && !o.IsQuery() }

// SandboxOps lists the operations that reach a sandbox in their session's turn. It leaves out OpEdit, which takes a guest.
func SandboxOps() []Op {
	return []Op{OpRun, OpCode, OpInstall, OpPut, OpGet, OpList, OpStat, OpMkdir, OpMove, OpRemove}
}

// ConcurrentOps lists the operations that reach a sandbox out of turn, beside other jobs.
func ConcurrentOps() []Op { return []Op{OpShell, OpForward, OpSignal, OpWrite, OpResize, OpLogs} }
