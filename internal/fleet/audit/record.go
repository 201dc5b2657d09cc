package audit

import (
	"encoding/json"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The operations of records that are not a request's.
const (
	OpEgress       wire.Op = "egress"        // the broker denied a connection or a package
	OpNestedInvoke wire.Op = "nested_invoke" // one extension called another
	// A session's record did not verify; or it was written again from what its node remembers; or an operator dropped it.
	OpRecordRefused wire.Op = "record_refused"
	OpRecordMended  wire.Op = "record_mended"
	OpRecordDropped wire.Op = "record_dropped"
	// An operator decided on an extension.
	OpApprove wire.Op = "approve"
	OpReject  wire.Op = "reject"
	OpRevoke  wire.Op = "revoke"
)

// maxCommandBytes is how much of a command or of source a record keeps.
const maxCommandBytes = 16 << 10

// A Record is one line of the audit stream: a request and what became of it.
type Record struct {
	Time       time.Time `json:"time"` // of the result
	Tenant     string    `json:"tenant"`
	Agent      string    `json:"agent"`
	Key        string    `json:"key,omitempty"`
	ByOperator bool      `json:"by_operator,omitempty"`
	Operator   string    `json:"operator,omitempty"` // who decided
	User       string    `json:"user,omitempty"`
	Profile    string    `json:"profile,omitempty"`
	Scope      string    `json:"scope"`
	// SessionDigest is always there, and Session only beside Command.
	SessionDigest string `json:"session_digest,omitempty"`
	Session       string `json:"session,omitempty"`

	ID string  `json:"id,omitempty"`
	Op wire.Op `json:"operation,omitempty"`
	// Request is the request's hash, which its signed result names too.
	Request string `json:"request,omitempty"`
	// Result numbers the tenant's stored results, and so tells a record that was written twice.
	Result     uint64 `json:"result,omitempty"`
	Command    string `json:"command,omitempty"`
	CommandCut bool   `json:"command_cut,omitempty"`

	Extension     string `json:"extension,omitempty"`
	ExtensionHash string `json:"extension_hash,omitempty"`

	// Snapshot is the id of the one that the result names. Uses has the ids or names of those that the request does.
	Snapshot string   `json:"snapshot,omitempty"`
	Uses     []string `json:"uses,omitempty"`

	Status   wire.Status `json:"status"`
	ExitCode int         `json:"exit_code"`
	Error    wire.Code   `json:"error,omitempty"`
	// Reason is the rule of a denial. Other messages may quote the request, and are left out.
	Reason   string      `json:"reason,omitempty"`
	Duration wire.Millis `json:"duration_ms"`
	Worker   string      `json:"worker"`
}

// SetHeading takes a heading that may not have been validated.
func (r *Record) SetHeading(h wire.Heading) {
	r.Op, r.Profile, r.User, r.SessionDigest = wire.Op(clip(string(h.Op))), clip(h.Profile), clip(h.User), wire.SessionDigest(h.Session)
}

// SetOutcome takes nothing of a job's output.
func (r *Record) SetOutcome(result *wire.Result) {
	r.Status, r.ExitCode, r.Duration = result.Status, result.ExitCode, result.Duration
	if len(result.Extensions) == 1 {
		r.Extension, r.ExtensionHash = result.Extensions[0].Name, result.Extensions[0].Hash
	}
	if result.Snapshot != nil {
		r.Snapshot = result.Snapshot.ID
	}
	if e := result.Error; e != nil {
		r.Error = e.Code
		if e.Code == wire.CodePermissionDenied {
			r.Reason = e.Message
		}
	}
}

// SetUses takes the snapshots that a valid request names.
func (r *Record) SetUses(request *wire.ExecutionRequest) {
	if request.Snapshot != "" {
		r.Uses = append(r.Uses, request.Snapshot)
	}
	for _, m := range request.Mounts {
		r.Uses = append(r.Uses, m.Snapshot)
	}
}

// SetWhatRan takes the command, source, packages or paths, and never variables or input.
func (r *Record) SetWhatRan(request *wire.ExecutionRequest) {
	text := Summary(request, maxCommandBytes+1)
	r.Session, r.Command, r.CommandCut = request.Session, text[:min(len(text), maxCommandBytes)], len(text) > maxCommandBytes
}

// Line returns r as JSON, with no newline.
func (r *Record) Line() []byte {
	r.Time = r.Time.UTC()
	line, _ := json.Marshal(r) // nothing in a Record can fail to encode
	return line
}
