package wire

// A ChannelOpen asks the worker that runs a request for a link to its input
// and output. It is signed by a key of the agent who signed the request.
type ChannelOpen struct {
	Scope Digest    `msgpack:"scope"`
	ID    string    `msgpack:"id"`
	Key   PublicKey `msgpack:"key"`
	// Share is the agent's X25519 public key for this one link.
	Share [32]byte `msgpack:"share"`
	// Input offers the request's streamed input.
	Input bool `msgpack:"input,omitempty"`
}

// Seal sets o.Key and returns the signed message.
func (o *ChannelOpen) Seal(key PrivateKey) []byte {
	o.Key = key.Public()
	return key.seal(labelOpen, o)
}

// OpenChannelOpen checks that the key which the message names signed it.
// Whose key that is, the caller must find out.
func OpenChannelOpen(message []byte) (*ChannelOpen, error) {
	var o ChannelOpen
	if err := Unmarshal(payloadOf(message), &o); err != nil {
		return nil, Errorf(CodeInvalidRequest, "the request for a channel is malformed: %v", err)
	}
	if !o.Key.signed(labelOpen, message) {
		return nil, Errorf(CodeUnauthenticated, "the request for a channel has a wrong signature")
	}
	return &o, nil
}

// A ChannelAccept answers a ChannelOpen.
type ChannelAccept struct {
	AgentShare [32]byte `msgpack:"agent_share"`
	Share      [32]byte `msgpack:"share"`
	// Rerun counts the job's earlier runs. Each run's lanes start at zero.
	Rerun  int    `msgpack:"rerun,omitempty"`
	Signer []byte `msgpack:"signer"`
}

// Seal sets a.Signer and returns the signed message.
func (a *ChannelAccept) Seal(s Signer) []byte {
	a.Signer = s.Record
	return s.Key.seal(labelAccept, a)
}

// OpenChannelAccept verifies that one of the fleet's workers signed the message.
func (t *Trust) OpenChannelAccept(message []byte) (*ChannelAccept, error) {
	return openFromWorker(t, labelAccept, message, func(a *ChannelAccept) []byte { return a.Signer })
}
