package wire

// A Witness is an operator's word that a worker's message existed at a time, and so before any later revocation of its key.
type Witness struct {
	Message Digest  `msgpack:"message"` // the MessageDigest
	At      Instant `msgpack:"at"`
	Signer  []byte  `msgpack:"signer"`
}

// Seal sets w.Signer and returns the signed message.
func (w *Witness) Seal(s Signer) []byte {
	w.Signer = s.Record
	return s.Key.seal(labelWitness, w)
}

// Existed returns the earliest time at which a message is known to have existed. A server stored it, with
// a sealed Witness or none, at the time given, which is zero if that is not known.
func (t *Trust) Existed(message, witness []byte, stored Instant) Instant {
	if stored <= 0 {
		stored = atPresent
	}
	if len(witness) == 0 {
		return stored
	}
	w, err := openSigned(t, RoleOperator, stored, labelWitness, witness, func(w *Witness) []byte { return w.Signer })
	if err != nil || w.Message != MessageDigest(message) {
		return stored
	}
	return min(stored, w.At)
}
