package wire

// A Progress tells whoever waits for a request what is holding it up, such as
// the pull of an image. It is not stored, and may be lost.
type Progress struct {
	Scope   Digest `msgpack:"scope"`
	ID      string `msgpack:"id"`
	Message string `msgpack:"message"`
	Signer  []byte `msgpack:"signer"`
}

// Seal sets p.Signer and returns the signed message.
func (p *Progress) Seal(s Signer) []byte {
	p.Signer = s.Record
	return s.Key.seal(labelProgress, p)
}

// OpenProgress verifies that one of the fleet's workers signed the message.
func (t *Trust) OpenProgress(message []byte) (*Progress, error) {
	return openFromWorker(t, labelProgress, message, func(p *Progress) []byte { return p.Signer })
}
