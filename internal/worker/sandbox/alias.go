package sandbox

import (
	"crypto/sha256"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Stem is the part of a scope that the name of its narrowed sandbox keeps.
type Stem [16]byte

// StemOf takes a scope, or the name of its narrowed sandbox.
func StemOf(scope wire.Digest) Stem { return Stem(scope[len(scope)-len(Stem{}):]) }

// nameFor returns the scope that a provider is to know a session's new sandbox by. A narrowed one is also named after its
// hosts. So whatever becomes of the record, and on any worker, only a request for that same network finds its files.
// One that is made from a snapshot is named after that too, so that it takes no other's volume, and no other takes its own.
func nameFor(scope wire.Digest, terms *wire.Terms, snapshot string) wire.Digest {
	if terms != nil && terms.Narrowed {
		scope = namedAfter(scope, encodedHosts(*terms))
	}
	if snapshot != "" {
		scope = namedAfter(scope, []byte(snapshot))
	}
	return scope
}

func namedAfter(scope wire.Digest, text []byte) wire.Digest {
	name, stem := sha256.Sum256(append(scope[:], text...)), StemOf(scope)
	copy(name[len(name)-len(stem):], stem[:])
	return name
}

func encodedHosts(terms wire.Terms) []byte {
	return wire.Marshal(slices.Compact(slices.Sorted(slices.Values(terms.Hosts))))
}

// NetworkOf returns the digest of the hosts that terms narrow the network to, or nil if they leave it as the profile has it.
func NetworkOf(terms wire.Terms) *wire.Digest {
	if !terms.Narrowed {
		return nil
	}
	return new(wire.Digest(sha256.Sum256(encodedHosts(terms))))
}

// Within reports whether terms narrow the network to the hosts with this digest, or to none.
func Within(terms wire.Terms, network wire.Digest) bool {
	return terms.Narrowed && (len(terms.Hosts) == 0 || *NetworkOf(terms) == network)
}
