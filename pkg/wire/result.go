package wire

// A Status says how far a request got.
type Status string

// The statuses. All but StatusPending are final.
const (
	StatusPending     Status = "pending"   // accepted, not finished; never stored
	StatusCompleted   Status = "completed" // ran to its end, with any exit code
	StatusTimedOut    Status = "timed_out"
	StatusCancelled   Status = "cancelled"
	StatusRefused     Status = "refused"     // nothing ran
	StatusFailed      Status = "failed"      // the machinery failed
	StatusInterrupted Status = "interrupted" // it may have run, in part or in full
)

// A Result is the one answer to a request. A worker signs it and it names the
// request's hash, so the two together are a receipt.
type Result struct {
	Scope Digest `msgpack:"scope"`
	// ID is empty, and Request is the MessageDigest, if the request failed verification.
	ID      string `msgpack:"id,omitempty"`
	Request Digest `msgpack:"request"`
	// Origin is nil if the request failed verification, or a worker of protocol 5 or below answered it.
	Origin *Origin `msgpack:"origin,omitempty"`

	Status   Status   `msgpack:"status"`
	ExitCode int      `msgpack:"exit_code,omitempty"` // 128+N after signal N
	Stdout   *Output  `msgpack:"stdout,omitempty"`
	Stderr   *Output  `msgpack:"stderr,omitempty"`
	Duration Millis   `msgpack:"duration_ms,omitempty"`
	Notices  []Notice `msgpack:"notices,omitempty"`
	Error    *Error   `msgpack:"error,omitempty"`
	// Rerun counts the earlier runs of a retry-safe job. The output is that of the last.
	Rerun int `msgpack:"rerun,omitempty"`
	// Image is the one that the job ran in, with its digest.
	Image string `msgpack:"image,omitempty"`

	File     *Content      `msgpack:"file,omitempty"` // what a get wrote to stdout
	Sessions []SessionInfo `msgpack:"sessions,omitempty"`
	Next     string        `msgpack:"next,omitempty"` // the After of the next page of Sessions or Snapshots

	// Snapshot is the one that was made, forked, exported or removed. For a restore, it holds what was replaced.
	Snapshot  *SnapshotInfo  `msgpack:"snapshot,omitempty"`
	Snapshots []SnapshotInfo `msgpack:"snapshots,omitempty"`

	// Extensions answers that query, or holds the one build that was promoted or invoked.
	Extensions []ExtensionInfo `msgpack:"extensions,omitempty"`
	Jobs       []JobInfo       `msgpack:"jobs,omitempty"`
	Turn       *Turn           `msgpack:"turn,omitempty"` // comes with Jobs, if a request waits for its turn
	// Outputs are a cell's. If they are large, they are stored apart, and OutputParts names the pieces.
	Outputs     []Display `msgpack:"outputs,omitempty"`
	OutputParts []Digest  `msgpack:"output_parts,omitempty"`
	// Exception is set if one ended a cell. Workers below protocol 7 leave it out.
	Exception *Exception `msgpack:"exception,omitempty"`

	Worker string `msgpack:"worker"` // its node id
	Signer []byte `msgpack:"signer"` // its sealed KeyRecord
}

// Output is what a result keeps of one stream: Head, then Dropped bytes that it
// does not hold, then Tail. Nil stands for no output.
type Output struct {
	Head    []byte `msgpack:"head,omitempty"`
	Dropped int64  `msgpack:"dropped,omitempty"`
	Tail    []byte `msgpack:"tail,omitempty"`
}

// SessionInfo describes a session that has a sandbox.
type SessionInfo struct {
	Session  string  `msgpack:"session"` // empty under PerRuntime
	Profile  string  `msgpack:"profile"`
	User     string  `msgpack:"user,omitempty"`
	Awake    bool    `msgpack:"awake,omitempty"`
	Node     string  `msgpack:"node,omitempty"`
	Created  Instant `msgpack:"created"`
	LastUsed Instant `msgpack:"last_used"`
	// Image is the one that it is pinned to, with its digest.
	Image string `msgpack:"image,omitempty"`
	// From is the id of the snapshot that it was made from, or last restored to.
	From string `msgpack:"from,omitempty"`
	// Tenure is nil unless a keep has set one.
	Tenure *Tenure `msgpack:"tenure,omitempty"`
	// NodeDown says that the only node that can reach the sandbox is not running. Awake is then false.
	NodeDown bool `msgpack:"node_down,omitempty"`
}

// Seal sets r.Signer and returns the signed message.
func (r *Result) Seal(s Signer) []byte {
	r.Signer = s.Record
	return s.Key.seal(labelResult, r)
}

// OpenResult verifies that one of the fleet's workers signed a result. The
// caller must check that it answers the right request.
func (t *Trust) OpenResult(message []byte) (*Result, error) {
	return t.OpenResultAt(message, atPresent)
}

// OpenResultAt is OpenResult for one that Existed at a time. Its key may have been revoked since.
func (t *Trust) OpenResultAt(message []byte, existed Instant) (*Result, error) {
	return openSigned(t, RoleWorker, existed, labelResult, message, func(r *Result) []byte { return r.Signer })
}
