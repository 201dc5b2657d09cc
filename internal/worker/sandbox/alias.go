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
func nameFor(scope wire.Digest, terms *wire.Terms) wire.Digest {
	if terms == nil || !terms.Narrowed {
		return scope
	}
	hosts, stem := slices.Compact(slices.Sorted(slices.Values(terms.Hosts))), StemOf(scope)
	name := sha256.Sum256(append(scope[:], wire.Marshal(hosts)...))
	copy(name[len(name)-len(stem):], stem[:])
	return name
}
