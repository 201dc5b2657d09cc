package channel

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Dialer opens links from the agent's side.
type Dialer struct {
	Key   wire.PrivateKey
	Trust *wire.Trust
	// Transport makes the agent's end of the link that a key share names.
	Transport func(share [32]byte) (Transport, error)
	// Ask delivers a sealed wire.ChannelOpen, or loses it. An error ends the dialling.
	Ask func(ctx context.Context, message []byte) error
}

// Dial asks for a link until a worker accepts or ctx ends. The link lasts no longer than ctx.
func (d Dialer) Dial(ctx context.Context, open wire.ChannelOpen) (*Link, error) {
	secret, share, err := newShare()
	if err != nil {
		return nil, err
	}
	open.Share = share
	message := open.Seal(d.Key)
	t, err := d.Transport(share)
	if err != nil {
		return nil, err
	}
	waits := backoff.ExponentialBackOff{InitialInterval: 25 * time.Millisecond, Multiplier: 2, MaxInterval: 500 * time.Millisecond}
	for ctx.Err() == nil {
		if err := d.Ask(ctx, message); err != nil {
			t.Close()
			return nil, err
		}
		accept := d.awaitAccept(ctx, t, share, waits.NextBackOff())
		if accept == nil {
			continue
		}
		up, down, err := deriveKeys(secret, accept.Share, share, accept.Share)
		if err != nil {
			t.Close()
			return nil, err
		}
		link := start(ctx, t, up, down, agentTimeout)
		link.Rerun = accept.Rerun
		return link, nil
	}
	t.Close()
	return nil, context.Cause(ctx)
}

func (d Dialer) awaitAccept(ctx context.Context, t Transport, share [32]byte, wait time.Duration) *wire.ChannelAccept {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		frame, err := t.Receive(ctx)
		if err != nil {
			return nil
		}
		if accept, err := d.Trust.OpenChannelAccept(frame); err == nil && accept.AgentShare == share {
			return accept
		}
	}
}

// Accept answers a request for a link, which the caller has authorised. It
// takes over t. The link lasts no longer than ctx.
func Accept(ctx context.Context, t Transport, open *wire.ChannelOpen, rerun int, signer wire.Signer) (link *Link, err error) {
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	secret, share, err := newShare()
	if err != nil {
		return nil, err
	}
	up, down, err := deriveKeys(secret, open.Share, open.Share, share)
	if err != nil {
		return nil, err
	}
	accept := wire.ChannelAccept{AgentShare: open.Share, Share: share, Rerun: rerun}
	if err := t.Send(accept.Seal(signer)); err != nil {
		return nil, err
	}
	return start(ctx, t, down, up, WorkerTimeout), nil
}

func newShare() (*ecdh.PrivateKey, [32]byte, error) {
	secret, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, [32]byte{}, err
	}
	return secret, [32]byte(secret.PublicKey().Bytes()), nil
}

// deriveKeys returns the ciphers from agent to worker, and back.
func deriveKeys(secret *ecdh.PrivateKey, theirs, agentShare, workerShare [32]byte) (up, down cipher.AEAD, err error) {
	public, err := ecdh.X25519().NewPublicKey(theirs[:])
	if err != nil {
		return nil, nil, err
	}
	shared, err := secret.ECDH(public)
	if err != nil {
		return nil, nil, fmt.Errorf("agree on a link's key: %w", err)
	}
	keys, err := hkdf.Key(sha256.New, shared, slices.Concat(agentShare[:], workerShare[:]), "sandyard/channel/1", 64)
	if err != nil {
		return nil, nil, err
	}
	if up, err = newGCM(keys[:32]); err != nil {
		return nil, nil, err
	}
	down, err = newGCM(keys[32:])
	return up, down, err
}

func newGCM(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}
