package wire

import "cmp"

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
	// Image is what the session's sandbox is made from. A session keeps the one that it was made with.
	Image string `msgpack:"image,omitempty"`
	// Snapshot is an id or a name. Where Image could be set, it is what the sandbox is made from instead.
	Snapshot string `msgpack:"snapshot,omitempty"`
	// Mounts are fixed when the sandbox is made, too.
	Mounts []Mount `msgpack:"mounts,omitempty"`
	// As is the Unix user in the sandbox, by name or uid, perhaps with :GROUP.
	As string `msgpack:"as,omitempty"`

	// A run has either Command, for the shell, or Argv.
	Command  string            `msgpack:"command,omitempty"`
	Argv     []string          `msgpack:"argv,omitempty"`
	Language string            `msgpack:"language,omitempty"`
	Code     string            `msgpack:"code,omitempty"`
	Env      map[string]string `msgpack:"env,omitempty"`
	Cwd      string            `msgpack:"cwd,omitempty"` // relative to the workspace, or absolute

	// Context names an interpreter or a shell that keeps its variables from one job to the next. Each language has its own names.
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
	// Conditions is empty, or has one for each of Packages.
	Conditions []Condition `msgpack:"conditions,omitempty"`

	Path string   `msgpack:"path,omitempty"` // relative to the workspace, or absolute within it
	To   string   `msgpack:"to,omitempty"`
	File *Content `msgpack:"file,omitempty"` // what a put's input must be
	Edit *Edit    `msgpack:"edit,omitempty"`
	Sync *Sync    `msgpack:"sync,omitempty"`
	// Anywhere lets Path and To be any that a command could open: see AbsolutePath.
	Anywhere bool `msgpack:"anywhere,omitempty"`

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

	Credential string       `msgpack:"credential,omitempty"` // its name in the profile
	Sealed     *SealedValue `msgpack:"sealed,omitempty"`
	// Fingerprint stands for the value in the request's Work, since that is sealed afresh for each retry.
	Fingerprint []byte `msgpack:"fingerprint,omitempty"`
	Remove      bool   `msgpack:"remove,omitempty"`

	Save  *SnapshotOptions `msgpack:"save,omitempty"`
	Steps bool             `msgpack:"steps,omitempty"` // lists the caches of builds too

	Purge bool   `msgpack:"purge,omitempty"` // destroy the stored results too
	Force bool   `msgpack:"force,omitempty"` // destroy although the session's node is gone
	After string `msgpack:"after,omitempty"` // continues a list of sessions or snapshots
}

// A Condition is what a requirements file can say of a Python package, beyond its spec.
type Condition struct {
	// Marker is a PEP 508 environment marker. Where it is false, the package is left out.
	Marker string `msgpack:"marker,omitempty"`
	// Hashes are those that its file may have, each as "sha256:HEX".
	Hashes []string `msgpack:"hashes,omitempty"`
}

// InstallEcosystem returns the ecosystem that an install is for.
func (r *ExecutionRequest) InstallEcosystem() string { return cmp.Or(r.Ecosystem, EcosystemPython) }

// Paths returns Path and To. With Anywhere they are absolute, for a sandbox that has this home.
func (r *ExecutionRequest) Paths(home string) (from, to string) {
	if !r.Anywhere {
		return r.Path, r.To
	}
	return AbsolutePath(r.Path, home), AbsolutePath(r.To, home)
}

// Concurrent reports whether r's job runs beside the session's others.
func (r *ExecutionRequest) Concurrent() bool {
	return r.LongRunning() || r.Op.Controls() || r.Op == OpKeep
}

// LongRunning reports whether r's job is bounded by the background timeout.
func (r *ExecutionRequest) LongRunning() bool {
	return r.Background || r.Op == OpShell || r.Op == OpForward
}
