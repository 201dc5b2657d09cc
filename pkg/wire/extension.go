package wire

import (
	"encoding/json"
	"regexp"
	"slices"
)

// Limits of a promotion.
const (
	maxCapabilities     = 32
	maxDescriptionBytes = 1024
)

const (
	namePattern           = `[a-z][a-z0-9_-]*`
	maxExtensionNameBytes = 48
)

var (
	extensionName = regexp.MustCompile(`^` + namePattern + `$`)
	// Only ASCII, so that what a person approves is what it looks like.
	capability = regexp.MustCompile(`^(http:[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[1-9][0-9]*)?(/[A-Za-z0-9_~@-][A-Za-z0-9._~@-]*)*/?|(secret|invoke):` + namePattern + `)$`)
)

// ValidateExtensionName checks the name of an extension, or of a secret that one may be granted.
func ValidateExtensionName(name string) error {
	if len(name) > maxExtensionNameBytes || !extensionName.MatchString(name) {
		return invalid("the name %.60q must be 1 to %d lower-case letters, digits, - and _, starting with a letter", name, maxExtensionNameBytes)
	}
	return nil
}

func (r *ExecutionRequest) validateExtension() error {
	if err := ValidateExtensionName(r.Extension); err != nil {
		return err
	}
	if r.Op == OpInvoke {
		if !json.Valid(r.Input) {
			return invalid("an extension's input must be JSON")
		}
		return nil
	}
	if len(r.Requested) > maxCapabilities {
		return Errorf(CodeTooLarge, "%d capabilities are requested; the limit is %d", len(r.Requested), maxCapabilities)
	}
	for i, c := range r.Requested {
		if len(c) > MaxNameBytes || !capability.MatchString(c) || slices.Contains(r.Requested[:i], c) {
			return invalid("%.80q is repeated, or not a capability: http:HOST/PATH-PREFIX with a lower-case host and no wildcard, secret:NAME or invoke:EXTENSION", c)
		}
	}
	if err := text("the description", r.Description, maxDescriptionBytes); err != nil {
		return err
	}
	return validatePath("path", r.Path)
}

// A Manifest describes one build of an extension. The worker that took it out of its sandbox signs it.
type Manifest struct {
	Tenant string `json:"tenant" msgpack:"tenant"`
	Name   string `json:"name"   msgpack:"name"`
	// Hash is the module's content hash, in hexadecimal.
	Hash      string   `json:"hash"      msgpack:"hash"`
	Size      int64    `json:"size"      msgpack:"size"`
	Trust     string   `json:"trust"     msgpack:"trust"`
	Requested []string `json:"requested" msgpack:"requested,omitempty"`
	// An agent wrote Description, and chose User, Session and Path.
	Description string `json:"description" msgpack:"description,omitempty"`

	Agent    string  `json:"agent"          msgpack:"agent"`
	User     string  `json:"user,omitempty" msgpack:"user,omitempty"`
	Profile  string  `json:"profile"        msgpack:"profile"`
	Session  string  `json:"session"        msgpack:"session"`
	Path     string  `json:"path"           msgpack:"path"`
	Promoted Instant `json:"-"              msgpack:"promoted"`
	// Request is the hash of the promotion's request, in hexadecimal.
	Request string `json:"request" msgpack:"request"`
	Signer  []byte `json:"-"       msgpack:"signer"`
}

// Seal sets m.Signer and returns the signed message.
func (m *Manifest) Seal(s Signer) []byte {
	m.Signer = s.Record
	return s.Key.seal(labelManifest, m)
}

// OpenManifest verifies that one of the fleet's workers signed the message.
func (t *Trust) OpenManifest(message []byte) (*Manifest, error) {
	var m Manifest
	if err := t.openFromWorker(labelManifest, message, &m, &m.Signer); err != nil {
		return nil, err
	}
	return &m, nil
}

// An Approval lets one build run, and says what else it may do. Only an operator's key signs one.
type Approval struct {
	// Hash is the module's, and Manifest the MessageDigest of its sealed Manifest.
	Hash     string   `msgpack:"hash"`
	Manifest Digest   `msgpack:"manifest"`
	Granted  []string `msgpack:"granted,omitempty"`
	Rejected []string `msgpack:"rejected,omitempty"`
	Decided  Instant  `msgpack:"decided"`
	Signer   []byte   `msgpack:"signer"`
}

// Seal sets a.Signer and returns the signed message.
func (a *Approval) Seal(s Signer) []byte {
	a.Signer = s.Record
	return s.Key.seal(labelApproval, a)
}

// OpenApproval verifies that one of the fleet's operators signed the message.
func (t *Trust) OpenApproval(message []byte) (*Approval, error) {
	var a Approval
	if err := Unmarshal(payloadOf(message), &a); err != nil {
		return nil, Errorf(CodeUnauthenticated, "an approval is malformed: %v", err)
	}
	key, err := t.openLiveKey(a.Signer, RoleOperator)
	if err != nil {
		return nil, err
	}
	if !key.signed(labelApproval, message) {
		return nil, Errorf(CodeUnauthenticated, "an approval has a wrong signature: it was altered or forged")
	}
	return &a, nil
}

// ExtensionInfo is what an agent is told of one build.
type ExtensionInfo struct {
	Name        string   `json:"name"        msgpack:"name"`
	Description string   `json:"description" msgpack:"description,omitempty"`
	Hash        string   `json:"hash"        msgpack:"hash"`
	Size        int64    `json:"size"        msgpack:"size"`
	Approved    bool     `json:"approved"    msgpack:"approved,omitempty"`
	Requested   []string `json:"requested"   msgpack:"requested"`
	Granted     []string `json:"granted"     msgpack:"granted"`
}
