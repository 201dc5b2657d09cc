package client

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// SetCredential gives the session a value for one of its profile's credentials that has `from: session`.
// The value is sealed for the workers before it leaves this program. A byte-order mark before it and white
// space around it are dropped. A lifetime of zero means an hour.
//
// It does not wait for the session's turn, so jobs that were submitted earlier use the new value from then on.
// The session's later requests wait for it.
func SetCredential(name, value string, lifetime time.Duration) Action {
	value = strings.Trim(strings.TrimPrefix(value, "\uFEFF"), " \t\r\n")
	return Action{secret: &value, request: wire.ExecutionRequest{
		Op: wire.OpCredential, Credential: name, Lifetime: wire.MillisOf(cmp.Or(lifetime, wire.DefaultCredentialLifetime)),
	}}
}

// RemoveCredential ends a session's credential, if it is set. Like SetCredential, it does not wait for the session's turn.
func RemoveCredential(name string) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpCredential, Credential: name, Remove: true}}
}

// sealCredential settles r's profile, and puts the value in r for the workers that can use it now.
func (c *Client) sealCredential(ctx context.Context, r *wire.ExecutionRequest, value, profile, id string) error {
	if err := cmp.Or(wire.ValidateCredentialName(r.Credential), wire.ValidateCredentialLifetime(r.Lifetime), wire.ValidateCredentialValue(value)); err != nil {
		return err
	}
	adverts, err := c.fetchAdverts(ctx, true) // an old list may have a worker that has been revoked since
	if err != nil {
		return err
	}
	mode, err := c.precheck(ctx, r, Options{Profile: profile})
	if err != nil {
		return err
	}
	keys := sealingKeys(adverts, r)
	if len(keys) == 0 {
		return wire.Errorf(wire.CodeFleetUnavailable, "the workers changed while the credential was being sealed; try again")
	}
	agent := c.creds().Record
	binding := wire.Binding{Tenant: agent.Tenant, Scope: r.Heading().Address(agent, id).Scope(mode), Name: r.Credential}
	r.Fingerprint = fingerprint(c.creds().Signer.Key, binding.Scope, r.Credential, id, value)
	if r.Sealed, err = binding.Seal(value, wire.InstantOf(time.Now().Add(r.Lifetime.Duration())), keys); err != nil {
		return wire.AsError(err, wire.CodeInternal)
	}
	return nil
}

// sealingKeys returns each distinct key among the workers whose profile has r's credential.
func sealingKeys(adverts []*wire.Advert, r *wire.ExecutionRequest) (keys []wire.SealingKey) {
	for _, advert := range adverts {
		p, key := advert.Profile(r.Profile), advert.SealingKey
		if p != nil && key != nil && p.Capabilities.Brokered && slices.Contains(p.Credentials, r.Credential) && !slices.Contains(keys, *key) {
			keys = append(keys, *key)
		}
	}
	return keys
}

// formerWork returns the WorkHash that r would have had under each of the keys that this client has moved on from.
func (c *Client) formerWork(r wire.ExecutionRequest, ref reference, value string) (hashes []wire.Digest) {
	for _, key := range c.reloader.formerKeys() {
		r.Fingerprint = fingerprint(key, ref.scope, r.Credential, ref.id, value)
		hashes = append(hashes, r.WorkHash(ref.scope, ref.id))
	}
	return hashes
}

// fingerprint tells a retry from another value under the same id. Without the agent's key, no guess can be tried against it.
func fingerprint(key wire.PrivateKey, scope wire.Digest, name, id, value string) []byte {
	mac := hmac.New(sha256.New, key.Seed())
	mac.Write(wire.Marshal([]string{"sandyard/credential-fingerprint/1", scope.String(), name, id, value}))
	return mac.Sum(nil)[:wire.FingerprintBytes]
}
