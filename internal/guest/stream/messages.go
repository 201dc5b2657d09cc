// Package stream is the protocol between a worker and a guest: a handshake,
// then yamux streams that carry frames. docs/guest.md describes the exchanges.
package stream

import "github.com/sandyard-project/sandyard/pkg/wire"

// The protocol versions that this build speaks. Unknown fields are ignored, so
// a field that an older guest must not ignore takes a new version.
const (
	OldestVersion = 3
	NewestVersion = 4
	// ImageVersion is the oldest that a sandbox with an Image speaks.
	ImageVersion = 4
)

// Hello is a worker's first frame on a connection.
type Hello struct {
	Oldest     int    `msgpack:"oldest"`
	Newest     int    `msgpack:"newest"`
	Generation uint64 `msgpack:"generation"`
}

// Welcome answers Hello. Unless it refuses, yamux takes the connection over.
type Welcome struct {
	// Version is the highest that both speak. Zero refuses: there is none.
	Version int `msgpack:"version"`
	// Superseded refuses: the guest has seen a higher generation.
	Superseded bool   `msgpack:"superseded,omitempty"`
	Boot       string `msgpack:"boot"`
	// UnusedFrom is above the Seq of every job that the guest holds. Zero says nothing.
	UnusedFrom uint64 `msgpack:"unused_from,omitempty"`
	// Image is set if the guest was told of one. In a container it is not.
	Image *Image `msgpack:"image,omitempty"`
	// HasRunFolder says that the sandbox has RunFolder.
	HasRunFolder bool `msgpack:"has_run_folder,omitempty"`
	// Transparent says that the guest can carry the connections of programs that do not use its proxy.
	Transparent bool `msgpack:"transparent,omitempty"`
	// PlainHTTP says that its proxy turns a request for an http:// URL into a CONNECT.
	PlainHTTP bool `msgpack:"plain_http,omitempty"`
	// Syncs says that it edits files, and heeds all that a FileOp says of keeping a folder in step.
	Syncs bool `msgpack:"syncs,omitempty"`
	// Pauses and HasVolume say that it takes Request.Pause and Request.Volume.
	Pauses    bool `msgpack:"pauses,omitempty"`
	HasVolume bool `msgpack:"has_volume,omitempty"`
	// CellKinds says that it reads Cell.Kind. Any other guest takes every cell for Python's.
	CellKinds bool `msgpack:"cell_kinds,omitempty"`
}

// A Request is the first frame of a stream, and says what the stream is for.
type Request struct {
	Seq uint64 `msgpack:"seq"`
	// Job starts the job, unless that has happened, and follows it. Events
	// come back, and the worker may send Controls.
	Job *Job `msgpack:"job,omitempty"`
	// Input feeds the job. Resume comes back, and the worker sends Chunks.
	Input bool `msgpack:"input,omitempty"`
	// Egress opens the proxy. Equipped comes back, and from then on the guest
	// opens a stream of raw bytes for each connection that a job makes to it.
	Egress *Egress `msgpack:"egress,omitempty"`
	// Processes asks what jobs have left running. EventProcesses comes back, or from an older guest EventForgotten.
	Processes bool `msgpack:"processes,omitempty"`
	// Pause stops every job's processes. A Part comes back, the worker sends Holds, and another Part answers the last.
	Pause bool `msgpack:"pause,omitempty"`
	// Volume begins an exchange about the sandbox's files. A Part comes back, and then Held.
	Volume bool `msgpack:"volume,omitempty"`
}

// MaxProcessNames bounds Event.Names.
const MaxProcessNames = 32

// ProxyAddress is where jobs find the proxy that an Egress opens.
const ProxyAddress = "127.0.0.1:61128"

// The files of an Egress lie in TempFolder, or in RunFolder, which a job that empties /tmp does not touch.
const (
	TempFolder = "/tmp/.sandyard"
	RunFolder  = "/.sandyard/run"

	BundleFile    = "ca.pem"
	WgetrcFile    = "wgetrc"
	NodeShimFile  = "fetch.js"
	StarterFolder = "bin"
)

// Egress holds the content of the files that go with the proxy, if any do.
type Egress struct {
	// The bundle is Roots, then the sandbox's own public roots, or else PublicRoots.
	Roots       []byte `msgpack:"roots,omitempty"`
	PublicRoots []byte `msgpack:"public_roots,omitempty"`
	NodeShim    string `msgpack:"node_shim,omitempty"`
	// NpmStarter goes in StarterFolder, as npm and as npx, if NpmPath has those.
	NpmStarter string `msgpack:"npm_starter,omitempty"`
	NpmPath    string `msgpack:"npm_path,omitempty"`
	// CargoSettings go in CargoFile, unless that is someone else's. With none, an earlier worker's are removed.
	CargoFile     string `msgpack:"cargo_file,omitempty"`
	CargoSettings string `msgpack:"cargo_settings,omitempty"`
	// InRunFolder asks a guest that has RunFolder for the files there.
	InRunFolder bool `msgpack:"in_run_folder,omitempty"`
	// Env holds the proxy's variables, which a writable root keeps for sudo, apt and login shells.
	Env []string `msgpack:"env,omitempty"`
	// Lookups says that the worker answers them.
	Lookups bool `msgpack:"lookups,omitempty"`
}

// Path returns where jobs find one of its files.
func (e *Egress) Path(file string) string {
	if e.InRunFolder {
		return RunFolder + "/" + file
	}
	return TempFolder + "/" + file
}

// Equipped answers an Egress.
type Equipped struct {
	Error string `msgpack:"error,omitempty"`
}

// A Report follows Equipped, any number of times. It has one of its fields.
type Report struct {
	// Aborted is the stream of a connection whose client has vanished. yamux can only
	// half-close a stream, which says that the client sends no more, not that it reads no more.
	Aborted uint32 `msgpack:"stream,omitempty"`
	// Lookup is answered with a Verdict.
	Lookup *Lookup `msgpack:"lookup,omitempty"`
}

// A Lookup asks the broker about its policy, and gives no leave to connect.
type Lookup struct {
	// Name is one that a job wants resolved. A refusal is a denial.
	Name string `msgpack:"name,omitempty"`
	// Tunnel, in its place, is a "host:port" that the guest could send plain HTTP to.
	Tunnel string `msgpack:"tunnel,omitempty"`
}

// A Verdict answers a Lookup.
type Verdict struct {
	Allowed bool `msgpack:"allowed,omitempty"`
}

// A Job is a Program and the terms that it runs under.
type Job struct {
	Program Program `msgpack:"program"`
	// Timeout is counted from the start. Zero means none.
	Timeout   wire.Millis `msgpack:"timeout_ms,omitempty"`
	HasInput  bool        `msgpack:"has_input,omitempty"`
	Cancelled bool        `msgpack:"cancelled,omitempty"`
	// Collect keeps a job that has not started from starting.
	Collect bool `msgpack:"collect,omitempty"`

	// Name is what an Order finds the job by. It is safe as a file's name.
	Name string `msgpack:"name,omitempty"`
	// Aside runs it beside the others. Its outcome is held until a later such
	// job leaves it out of Keep, which lists those that have no stored result.
	Aside bool     `msgpack:"aside,omitempty"`
	Keep  []uint64 `msgpack:"keep,omitempty"`
}

// SourcePath is where a program reads its Source, once.
const SourcePath = "/dev/fd/3"

// A Program has one of Argv, Command, File, Order and Port. With none, it is the shell.
type Program struct {
	// Argv's first word is looked up on the PATH in Env.
	Argv []string `msgpack:"argv,omitempty"`
	// Source goes with Argv. It is text that may be too long for an argument.
	Source string  `msgpack:"source,omitempty"`
	Script *Script `msgpack:"script,omitempty"`
	// Command is for the sandbox's best shell.
	Command string  `msgpack:"command,omitempty"`
	File    *FileOp `msgpack:"file,omitempty"`

	Env []string `msgpack:"env,omitempty"`
	// Dir is absolute, or relative to the image's working folder, or else to the workspace.
	Dir string `msgpack:"dir,omitempty"`
	// As is the user, in place of the image's. It takes a writable root.
	As string `msgpack:"as,omitempty"`
	// Needs is a program without which the job is refused as Lacking.
	Needs string `msgpack:"needs,omitempty"`

	Repair *Repair `msgpack:"repair,omitempty"`

	// Home is the job's. Unless the root is writable, the guest keeps logs there, and what it knows of contexts.
	Home string `msgpack:"home,omitempty"`
	// Log keeps its output there, and OpenInput leaves its stdin open for Orders.
	Log       bool           `msgpack:"log,omitempty"`
	OpenInput bool           `msgpack:"open_input,omitempty"`
	Terminal  *wire.Terminal `msgpack:"terminal,omitempty"`
	// LogRoom, if set, also keeps the output of a job with no Log, once that outgrows a result. It bounds all logs' bytes.
	LogRoom int64 `msgpack:"log_room,omitempty"`
	// Cell is for the context's interpreter. The rest says how to start that.
	Cell *Cell `msgpack:"cell,omitempty"`

	Order *Order `msgpack:"order,omitempty"`
	// Port is on the sandbox's loopback, for a forward.
	Port int `msgpack:"port,omitempty"`
}

// A Cell is code for a context.
type Cell struct {
	// Context is safe as a file's name.
	Context string            `msgpack:"context"`
	Code    string            `msgpack:"code"`
	Env     map[string]string `msgpack:"env,omitempty"`
	Kind    CellKind          `msgpack:"kind,omitempty"`
}

// A CellKind says how an interpreter takes its cells.
type CellKind int

// The kinds of Cell. docs/guest.md has their formats.
const (
	CellPython CellKind = iota // with the descriptors of its pipes
	CellNode                   // with the paths of named pipes
	CellShell                  // as a line of its script; with no Argv it is the sandbox's best shell
)

// An Order acts on the job named Target, with the fields of its request.
type Order struct {
	Op       wire.Op        `msgpack:"op"`
	Target   string         `msgpack:"target"`
	Signal   string         `msgpack:"signal,omitempty"`
	Input    []byte         `msgpack:"input,omitempty"`
	Close    bool           `msgpack:"close,omitempty"`
	Terminal *wire.Terminal `msgpack:"terminal,omitempty"`
	From     *wire.Offsets  `msgpack:"from,omitempty"`
}

// MaxDisplayBytes bounds a cell's displays as they travel. Each is a line with its
// MIME type, size and item, and 1 if it is the value or else 0; and then its data.
const MaxDisplayBytes = wire.MaxDisplayBytes + 256<<10

// A Repair says what to do differently if the last try at a program was cut short.
type Repair struct {
	// Marker, which remembers that, and the globs of Debris, which is removed, are relative to Home.
	Home   string   `msgpack:"home"`
	Marker string   `msgpack:"marker"`
	Debris []string `msgpack:"debris,omitempty"`
	// Links are globs too, for folders that hold a user's own files: only the symlinks that match are removed.
	Links []string `msgpack:"links,omitempty"`
	// Argv takes the place of the Program's.
	Argv []string `msgpack:"argv"`
}

// A FileOp is an operation on the workspace, with the fields of its request.
type FileOp struct {
	Op      wire.Op       `msgpack:"op"`
	Path    string        `msgpack:"path"`
	To      string        `msgpack:"to,omitempty"`
	Content *wire.Content `msgpack:"content,omitempty"`
	Edit    *wire.Edit    `msgpack:"edit,omitempty"`
	Sync    *wire.Sync    `msgpack:"sync,omitempty"`
	// Anywhere lets Path and To, which are then absolute, leave the workspace. A guest that ignores it refuses those that do.
	Anywhere bool `msgpack:"anywhere,omitempty"`
	// GivenPath and GivenTo are then the paths as the request has them, for a guest that knows the job's home and working folder.
	GivenPath string `msgpack:"given_path,omitempty"`
	GivenTo   string `msgpack:"given_to,omitempty"`
	// Shared are the paths that show the host's files, which the operation must not reach.
	Shared []string `msgpack:"shared,omitempty"`
}

// A Control changes a running job.
type Control struct {
	Cancel bool `msgpack:"cancel,omitempty"`
}

// An EventKind says what an Event reports.
type EventKind int

// The kinds of Event. EventExit and EventForgotten end the stream.
const (
	EventStdout    EventKind = iota + 1 // the payload is output, at Offset
	EventStderr                         // likewise
	EventWantInput                      // the job's stdin is open
	EventExit
	EventForgotten // a later job has started
	EventStarted   // only to a worker that asked for an Aside job
	EventDisplays  // like output, and only to one that sent a Cell
	EventProcesses // only in answer to Request.Processes
)

// An Event is a frame from the guest about a job.
type Event struct {
	Kind   EventKind `msgpack:"kind"`
	Offset int64     `msgpack:"offset,omitempty"`
	Exit   *Exit     `msgpack:"exit,omitempty"`
	Pid    int       `msgpack:"pid,omitempty"`
	Names  []string  `msgpack:"names,omitempty"`
}

// An Exit says how a job ended.
type Exit struct {
	Status    wire.Status   `msgpack:"status"`
	Code      int           `msgpack:"code,omitempty"`
	Error     *wire.Error   `msgpack:"error,omitempty"`
	Unstarted bool          `msgpack:"unstarted,omitempty"`
	Nanos     int64         `msgpack:"nanos,omitempty"` // how long it ran
	File      *wire.Content `msgpack:"file,omitempty"`
	// Skipped counts the FIFOs, sockets and devices that the get of a folder has left out.
	Skipped int `msgpack:"skipped,omitempty"`
	// OutOfMemory comes from a guest that shares its jobs' memory limit.
	OutOfMemory bool `msgpack:"out_of_memory,omitempty"`
	// OutputCut says that children which outlived the job's process were still at work on its output.
	OutputCut bool `msgpack:"output_cut,omitempty"`
	// ResetBefore and ResetDuring say when a cell's context lost its variables.
	ResetBefore bool `msgpack:"reset_before,omitempty"`
	ResetDuring bool `msgpack:"reset_during,omitempty"`
	// Lacking says that the job was refused for want of the program that it Needs.
	Lacking bool `msgpack:"lacking,omitempty"`
}

// ExitFor returns the Exit of a job that err stopped: refused, unless the
// fault is the machinery's.
func ExitFor(err error) Exit {
	e := wire.AsError(err, wire.CodeInternal)
	if e.Code == wire.CodeInternal {
		return Exit{Status: wire.StatusFailed, Error: e}
	}
	return Exit{Status: wire.StatusRefused, Error: e}
}

// Resume says how much input the job has been given.
type Resume struct {
	Offset int64 `msgpack:"offset"`
}

// A Chunk has input as its payload. Only End ends the input: a stream that
// breaks off leaves the job's stdin open.
type Chunk struct {
	End bool `msgpack:"end,omitempty"`
}
