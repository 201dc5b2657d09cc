package wire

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

// OpenManifest verifies that one of the fleet's workers signed a message that Existed at a time.
func (t *Trust) OpenManifest(message []byte, existed Instant) (*Manifest, error) {
	return openSigned(t, RoleWorker, existed, labelManifest, message, func(m *Manifest) []byte { return m.Signer })
}
