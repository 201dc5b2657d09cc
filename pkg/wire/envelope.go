package wire

import "time"

// An Envelope carries one request. Its fields are frozen for ever, so that any
// worker can refuse, in a way that the agent can verify, what it cannot read.
type Envelope struct {
	ID       string    `msgpack:"id"`
	Scope    Digest    `msgpack:"scope"`
	Key      PublicKey `msgpack:"key"`
	Protocol int       `msgpack:"protocol"` // the lowest that can express the body
	Issued   Instant   `msgpack:"issued"`
	Deadline Instant   `msgpack:"deadline"` // the job must start before it
	Body     []byte    `msgpack:"body"`     // an ExecutionRequest
}

// NewEnvelope wraps r, issued now and to be started within wait.
func NewEnvelope(id string, scope Digest, r *ExecutionRequest, now time.Time, wait time.Duration) *Envelope {
	return &Envelope{
		ID: id, Scope: scope, Protocol: r.Protocol(), Body: Marshal(r),
		Issued: InstantOf(now), Deadline: InstantOf(now.Add(wait)),
	}
}

// Seal sets e.Key and returns the signed message.
func (e *Envelope) Seal(key PrivateKey) []byte {
	e.Key = key.Public()
	return key.seal(labelRequest, e)
}

// OpenEnvelope checks a message's form, and that the key which it names signed
// it. Whose key that is, the caller must find out.
func OpenEnvelope(message []byte) (*Envelope, error) {
	if len(message) > MaxMessageBytes {
		return nil, tooLarge("the signed request", len(message), MaxMessageBytes)
	}
	var e Envelope
	if err := unmarshal(payloadOf(message), &e, true); err != nil {
		if unmarshal(message, &Envelope{}, true) == nil {
			return nil, Errorf(CodeUnauthenticated, "the request is not signed")
		}
		return nil, Errorf(CodeInvalidRequest, "the envelope is malformed: %v", err)
	}
	if !e.Key.signed(labelRequest, message) {
		return nil, Errorf(CodeUnauthenticated, "the request's signature is wrong: it was altered or forged")
	}
	if err := ValidateID(e.ID); err != nil {
		return nil, err
	}
	if e.Protocol < Protocol1 || e.Issued <= 0 || e.Deadline <= 0 || len(e.Body) == 0 {
		return nil, Errorf(CodeInvalidRequest, "the envelope lacks its protocol, issue time, deadline or body")
	}
	return &e, nil
}

// Hash identifies the request. It leaves out the times and the key, so a retry
// has the same hash.
func (e *Envelope) Hash() Digest {
	return digest("sandyard/request-hash/1", e.Scope[:], []byte(e.ID), e.Body)
}

// A Heading holds the fields of a body that keep their meaning in every
// protocol: enough to check its scope and to route it.
type Heading struct {
	Op      Op     `msgpack:"op"`
	Profile string `msgpack:"profile"`
	Session string `msgpack:"session"`
	User    string `msgpack:"user"`
	Target  string `msgpack:"target"`
	Force   bool   `msgpack:"force"`
}

// Heading returns r's heading.
func (r *ExecutionRequest) Heading() Heading {
	return Heading{Op: r.Op, Profile: r.Profile, Session: r.Session, User: r.User, Target: r.Target, Force: r.Force}
}

// Heading reads the body's heading, whatever its protocol.
func (e *Envelope) Heading() (Heading, error) {
	var h Heading
	if err := Unmarshal(e.Body, &h); err != nil {
		return h, Errorf(CodeInvalidRequest, "the request is malformed: %v", err)
	}
	return h, nil
}

// Address returns what the scope of the request with this id, sent with this
// key, is derived from.
func (h Heading) Address(key *KeyRecord, id string) Address {
	if h.Target != "" {
		id = h.Target
	}
	return Address{Tenant: key.Tenant, Agent: key.Name, User: h.User, Profile: h.Profile, Session: h.Session, ID: id}
}

// Request decodes and validates the body, for a worker that serves protocols up to maxProtocol.
func (e *Envelope) Request(maxProtocol int) (*ExecutionRequest, error) {
	if e.Protocol > maxProtocol {
		return nil, UnsupportedProtocol(e.Protocol, maxProtocol)
	}
	var r ExecutionRequest
	if err := unmarshal(e.Body, &r, true); err != nil {
		return nil, Errorf(CodeInvalidRequest, "the request is malformed: %v", err)
	}
	// An envelope that understates its protocol must not get a newer field past an older worker.
	switch needs := r.Protocol(); {
	case needs > maxProtocol:
		return nil, UnsupportedProtocol(needs, maxProtocol)
	case needs > e.Protocol:
		return nil, Errorf(CodeInvalidRequest, "the request needs protocol %d, but its envelope says %d", needs, e.Protocol)
	}
	if err := r.Validate(); err != nil {
		return nil, err
	}
	return &r, nil
}

// CheckTime refuses a request that may not start at now: from its deadline on, with CodeExpired.
func (e *Envelope) CheckTime(now time.Time) error {
	issued, deadline := e.Issued.Time(), e.Deadline.Time()
	switch {
	case !now.Before(deadline):
		return Errorf(CodeExpired, "the request did not start by its deadline, %s; nothing ran, and it can be sent again under a new id",
			deadline.UTC().Format(time.RFC3339))
	case issued.Sub(now) > MaxClockSkew:
		return Errorf(CodeInvalidRequest, "the request's issue time is %v ahead of the worker's clock, and the limit is %v; set the clocks",
			issued.Sub(now).Round(time.Second), MaxClockSkew)
	case deadline.Sub(issued) > MaxStartDeadline:
		return Errorf(CodeInvalidRequest, "the start deadline is more than %v after the issue time", MaxStartDeadline)
	}
	return nil
}
