package stream

import (
	"crypto/rand"
	"errors"
	"io"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// On a connection that a job could have made too, these two come before Hello.
type (
	challenge struct {
		Nonce [32]byte `msgpack:"nonce"`
	}
	response struct {
		Proof []byte `msgpack:"proof"`
	}
)

// DemandProof returns nil if a worker of the fleet has signed a fresh nonce for this scope.
func DemandProof(conn io.ReadWriter, trust *wire.Trust, scope wire.Digest) error {
	frames := NewFramer(conn, MaxReplyBytes)
	var c challenge
	rand.Read(c.Nonce[:])
	if err := frames.Send(c, nil); err != nil {
		return err
	}
	var r response
	if _, err := frames.Receive(&r); err != nil {
		return err
	}
	proof, err := trust.OpenProof(r.Proof)
	if err == nil && (proof.Nonce != c.Nonce || proof.Scope != scope) {
		err = errors.New("the proof is for another connection")
	}
	return err
}

// GiveProof answers DemandProof. sign returns a sealed wire.Proof.
func GiveProof(conn io.ReadWriter, sign func(nonce [32]byte) []byte) error {
	frames := NewFramer(conn, MaxReplyBytes)
	var c challenge
	if _, err := frames.Receive(&c); err != nil {
		return err
	}
	return frames.Send(response{Proof: sign(c.Nonce)}, nil)
}
