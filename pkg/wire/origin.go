package wire

import "slices"

// An Origin describes the request that took an id, beside its hash. With it, the sender of
// another request under that id can tell a retry from a conflict, and can name the first task.
type Origin struct {
	// Work is the request's WorkHash. It is zero if the worker could not read the request.
	Work Digest `msgpack:"work"`
	// Message is the MessageDigest of its envelope, which differs from one sending to the next.
	Message Digest  `msgpack:"message"`
	Issued  Instant `msgpack:"issued"`
}

// Origin describes the envelope that was opened from message.
func (e *Envelope) Origin(message []byte) *Origin {
	origin := &Origin{Message: MessageDigest(message), Issued: e.Issued}
	var r ExecutionRequest
	if unmarshal(e.Body, &r, true) == nil {
		origin.Work = r.WorkHash(e.Scope, e.ID)
	}
	return origin
}

// WorkHash is the hash that r has once it is reduced to its Work. A request and its retries share it.
func (r *ExecutionRequest) WorkHash(scope Digest, id string) Digest {
	return (&Envelope{Scope: scope, ID: id, Body: Marshal(r.Work())}).Hash()
}

// Work returns a copy of r without what a retry may change: how long it may take, whether
// it may run again, the order of its groups, the time of a put's file, whether a folder is compared first, and the sealing of a credential.
func (r *ExecutionRequest) Work() *ExecutionRequest {
	work := *r
	work.Timeout, work.RetrySafe, work.Sealed = 0, false, nil
	work.OmitCompare()
	work.Groups = slices.Sorted(slices.Values(r.Groups))
	if r.Policy != nil {
		work.Policy = r.Policy.withoutTimeouts()
	}
	if r.File != nil {
		file := *r.File
		file.Modified, work.File = 0, &file
	}
	return &work
}

// withoutTimeouts returns nil if p has nothing else.
func (p Policy) withoutTimeouts() *Policy {
	p.Timeout, p.BackgroundTimeout = 0, 0
	if p.PackageInstall != nil {
		install := *p.PackageInstall
		install.Timeout, p.PackageInstall = 0, &install
	}
	if p == (Policy{}) {
		return nil
	}
	return &p
}
