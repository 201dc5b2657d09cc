package worker

import (
	"crypto/sha256"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// What follows a create in the log runs under the network that the create asked for, or not at all.
// That holds also if the create was refused or its sandbox has ended, until the next create or destroy.

// noteNetwork must see every authentic entry, in order, whether or not it is refused.
func (s *session) noteNetwork(t *ticket) {
	if t.heading.Op == wire.OpDestroy {
		s.owned.AskNetwork(t.seq, nil)
	}
	var body struct { // read leniently, since the request may be too new or invalid
		Terms *wire.Terms `msgpack:"terms"`
	}
	if t.heading.Op != wire.OpKeep || wire.Unmarshal(t.envelope.Body, &body) != nil || body.Terms == nil {
		return
	}
	t.creates = true
	s.owned.AskNetwork(t.seq, networkOf(*body.Terms))
}

// networkOf returns nil for terms that leave the profile's network as it is.
func networkOf(terms wire.Terms) *wire.Digest {
	if !terms.Narrowed {
		return nil
	}
	return new(wire.Digest(sha256.Sum256(wire.Marshal(slices.Compact(slices.Sorted(slices.Values(terms.Hosts)))))))
}

// checkNetwork refuses work for a sandbox that lacks the narrowed network that was asked for before it.
func (s *session) checkNetwork(t *ticket) *wire.Error {
	asked, op := s.owned.AskedNetwork(t.seq), t.heading.Op
	hosts, narrowed := s.allowedHosts()
	switch {
	case asked == nil, op == wire.OpDestroy, op == wire.OpKeep, op.Controls():
		return nil
	case narrowed && (len(hosts) == 0 || *networkOf(s.tenure().Terms) == *asked):
		return nil
	case s.owned.Record().Sandbox == nil:
		return wire.Errorf(wire.CodeNotFound, "the session was to have a sandbox with a narrowed network, but its create did not succeed "+
			"or that sandbox has ended; nothing ran. Create it again, or destroy the session to start over with the profile's network")
	case op.IsFile():
		return nil
	}
	return wire.Errorf(wire.CodeInvalidRequest, "the session's last create asked for a narrowed network that its sandbox does not have; nothing ran. "+
		"Use another session, destroy this one, or send a create that asks for the network that it has")
}
