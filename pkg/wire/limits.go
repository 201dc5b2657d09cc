package wire

import "time"

// Size limits. Past one, a request is refused with CodeTooLarge.
const (
	MaxMessageBytes = 896 << 10 // one signed message
	MaxSourceBytes  = 512 << 10 // a command, an argv in all, source code, or an install's conditions
	MaxInlineBytes  = 128 << 10 // input inside a request; more goes over the channel
	MaxOutputBytes  = 256 << 10 // kept in a result, for each stream
	MaxDisplayBytes = 8 << 20   // the outputs of one cell
	MaxFileBytes    = 1 << 30   // one file, folder or stdin
	MaxEditBytes    = 8 << 20   // a file that is edited
	MaxPathBytes    = 4096      // a path or a cwd
	MaxSpecBytes    = 256       // one package of an install
	MaxImageBytes   = 512       // a reference to an image
	MaxNameBytes    = 256       // an id, or the name of a session, profile, user or group
	MaxPackages     = 256       // the specs of one install
)

// Limits of snapshots.
const (
	MaxSnapshotNameBytes = 128
	MaxMounts            = 8 // of one session
	MaxMountPathBytes    = 256
	MaxImageConfigBytes  = 64 << 10 // as it is encoded
	// SnapshotTimeout takes the place of a profile's timeout, if that is shorter, where all of a snapshot's files may be moved.
	SnapshotTimeout = time.Hour
)

// What a sandbox keeps of output that is too long for a result.
const (
	MaxKeptOutputBytes  = 64 << 20 // the end of each stream of a job
	MaxKeptSandboxBytes = 1 << 30  // of all its jobs that have ended
)

const (
	maxArgBytes = 128<<10 - 1
	maxArgs     = 16384
	maxEnvBytes = 64 << 10 // names and values in all
	maxGroups   = 256
)

const (
	// DefaultStartDeadline is how long a request may wait for its turn.
	DefaultStartDeadline = 10 * time.Minute
	// MaxStartDeadline is shorter than the life of the request log and of
	// results, so a replay always meets either its result or its deadline.
	MaxStartDeadline = 12 * time.Hour
	// MaxClockSkew is how far ahead of a worker's clock an issue time may be.
	MaxClockSkew = 5 * time.Minute
)
