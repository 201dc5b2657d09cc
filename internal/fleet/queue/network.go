package queue

import "github.com/sandyard-project/sandyard/pkg/wire"

// A networkChange is what one entry of the log asks of the network, for all that follow it.
type networkChange struct {
	seq   uint64
	hosts *wire.Digest
}

// AskNetwork notes that the entries after this one need a network that is narrowed to some
// hosts, or with nil that they do not. The record takes it over when its cursor passes the entry.
func (s *Session) AskNetwork(seq uint64, hosts *wire.Digest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.networks = append(s.networks, networkChange{seq, hosts})
}

// AskedNetwork returns what the entries before seq have last asked for.
func (s *Session) AskedNetwork(seq uint64) *wire.Digest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.networkBefore(seq)
}

// networkBefore needs s.mu.
func (s *Session) networkBefore(seq uint64) *wire.Digest {
	hosts := s.Record().Network
	for _, change := range s.networks {
		if change.seq < seq {
			hosts = change.hosts
		}
	}
	return hosts
}
