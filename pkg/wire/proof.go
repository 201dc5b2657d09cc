package wire

// A Proof shows a guest that a worker of its fleet is at the other end of a
// connection which its jobs could have made too.
type Proof struct {
	// Scope is the worker's own idea of the sandbox, so that one guest cannot have another's nonce signed.
	Scope  Digest   `msgpack:"scope"`
	Nonce  [32]byte `msgpack:"nonce"`
	Signer []byte   `msgpack:"signer"`
}

// Seal sets p.Signer and returns the signed message.
func (p *Proof) Seal(s Signer) []byte {
	p.Signer = s.Record
	return s.Key.seal(labelProof, p)
}

// OpenProof verifies that one of the fleet's workers signed the message.
func (t *Trust) OpenProof(message []byte) (*Proof, error) {
	return openFromWorker(t, labelProof, message, func(p *Proof) []byte { return p.Signer })
}
