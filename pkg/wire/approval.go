package wire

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
