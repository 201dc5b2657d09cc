package wire

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// A Role says what a key may sign.
type Role string

// The roles.
const (
	RoleAgent    Role = "agent"    // requests
	RoleWorker   Role = "worker"   // results and adverts
	RoleOperator Role = "operator" // the records of agents' keys, approvals, and a cancel or a destroy in any session
	RoleReader   Role = "reader"   // nothing: it is a read-only operator's
)

// SharedWorkerName is the name of the one key that all workers of the first release had. No other key may have it.
const SharedWorkerName = "worker"

// A KeyRecord says whose a key is. The fleet's root key signs those of workers
// and operators, and an operator's key those of agents.
type KeyRecord struct {
	Key    PublicKey `msgpack:"key"`
	Role   Role      `msgpack:"role"`
	Tenant string    `msgpack:"tenant,omitempty"`
	Name   string    `msgpack:"name"`
	// Profiles lists those that an agent may use. Empty means all.
	Profiles    []string `msgpack:"profiles,omitempty"`
	ActForUsers bool     `msgpack:"act_for_users,omitempty"`
	// Created is when an agent's key was made. It takes no request that the fleet gets from Expires on, if that is set.
	Created Instant `msgpack:"created,omitempty"`
	Expires Instant `msgpack:"expires,omitempty"`
	// Retired shuts an agent's key out of NATS, and leaves its accepted work to finish. Once it is out, Expires is set.
	Retired bool `msgpack:"retired,omitempty"`
	// SecretGeneration is that of the newest of the workers' secrets that a worker's file holds.
	SecretGeneration int `msgpack:"secret_generation,omitempty"`
	// Version orders the records of one key. See Supersedes.
	Version uint64 `msgpack:"version"`
	Revoked bool   `msgpack:"revoked,omitempty"`
	// Ended is when the revocation of a worker's or an operator's key was complete. Until it is set,
	// the key is being shut out of NATS, and what it had signed is being signed again.
	Ended Instant `msgpack:"ended,omitempty"`
	// Issuer is the sealed record of the operator who signed an agent's record, or a worker's revocation.
	Issuer []byte `msgpack:"issuer,omitempty"`

	// NATSIssuer is the key that signed this key's NATS user, and was then thrown away. The user can connect
	// while its account lists that key. It is empty if the account's own key signed the user.
	NATSIssuer string `msgpack:"nats_issuer,omitempty"`
	// NATSUser is the user that an account's own key signed. It can connect until the account names it as revoked.
	// NATSAccount is that account, for an agent. The first release wrote neither.
	NATSUser    string `msgpack:"nats_user,omitempty"`
	NATSAccount string `msgpack:"nats_account,omitempty"`
	// NATSGrantor is the key with which an operator lets tenants' accounts import from the fleet's, while that lists it.
	NATSGrantor string `msgpack:"nats_grantor,omitempty"`
}

// Seal returns r, signed by its issuer.
func (r *KeyRecord) Seal(issuer PrivateKey) []byte { return issuer.seal(labelKey, r) }

// MayUse reports whether the key may use a profile.
func (r *KeyRecord) MayUse(profile string) bool {
	return len(r.Profiles) == 0 || slices.Contains(r.Profiles, profile)
}

// Permits denies a request whose profile or user the key may not name.
func (r *KeyRecord) Permits(h Heading) error {
	switch {
	case r.Role == RoleOperator && h.Op != OpDestroy && h.Op != OpCancel:
		return Errorf(CodePermissionDenied, "an operator's key may cancel an agent's job or destroy its session, and do nothing else in it")
	case h.Profile != "" && !r.MayUse(h.Profile):
		return Errorf(CodePermissionDenied, "this key may not use the profile %.80q; trying again will not help", h.Profile)
	case h.User != "" && !r.ActForUsers:
		return Errorf(CodePermissionDenied, "this key may not act for users; trying again will not help")
	}
	return nil
}

// A Signer is a private key with the sealed record that vouches for it.
type Signer struct {
	Key    PrivateKey
	Record []byte
}

// A Trust verifies messages against a fleet's root key, and the revocations that it has learnt. It is safe for concurrent use.
type Trust struct {
	root    PublicKey
	signers sync.Map // a sealed record that the root key signed, and that is no revocation, to its *KeyRecord

	ended          sync.Map // a holder to the Instant of its complete revocation
	heard          sync.Map // a holder to a sealed revocation, as a string, that has yet to be verified
	withdrawn      sync.Map // an extension's tenant and name to the Before of its last Withdrawal
	sharedKeyEnded atomic.Bool
}

// NewTrust returns a Trust that pins root.
func NewTrust(root PublicKey) *Trust { return &Trust{root: root} }

// Root returns the key that t pins.
func (t *Trust) Root() PublicKey { return t.root }

// PeekKeyRecord decodes a sealed record, and verifies nothing. One that is malformed comes back empty.
func PeekKeyRecord(message []byte) KeyRecord {
	var r KeyRecord
	if Unmarshal(payloadOf(message), &r) != nil {
		return KeyRecord{}
	}
	return r
}

// SignerOf returns the key that a worker's or an operator's sealed message names as its signer. It verifies nothing.
func SignerOf(message []byte) PublicKey {
	var signed struct {
		Signer []byte `msgpack:"signer"`
	}
	_ = Unmarshal(payloadOf(message), &signed) // a malformed one names none
	return PeekKeyRecord(signed.Signer).Key
}

// OpenKeyRecord verifies that the fleet issued a record for the given role.
// The record may be a revocation.
func (t *Trust) OpenKeyRecord(message []byte, role Role) (*KeyRecord, error) {
	var r KeyRecord
	if err := Unmarshal(payloadOf(message), &r); err != nil {
		return nil, Errorf(CodeUnauthenticated, "a key record is malformed: %v", err)
	}
	if r.Role != role {
		return nil, Errorf(CodeUnauthenticated, "the key's role is %.20q, not %q", r.Role, role)
	}
	issuer := t.root
	if role == RoleAgent || role == RoleWorker && r.Revoked && r.Issuer != nil {
		operator, err := t.openLiveKey(r.Issuer, RoleOperator)
		if err != nil {
			return nil, err
		}
		issuer = operator
	}
	if !issuer.signed(labelKey, message) {
		return nil, Errorf(CodeUnauthenticated, "the %s's key was not issued by this fleet", role)
	}
	return &r, nil
}

// atPresent is later than the end of any key. A message counts as that late unless something but its signer shows its age.
const atPresent Instant = math.MaxInt64

func (t *Trust) openLiveKey(message []byte, role Role) (PublicKey, error) {
	return t.openKeyAt(message, role, atPresent)
}

// openKeyAt verifies the record of a worker's or an operator's key, which must not have ended by a time.
func (t *Trust) openKeyAt(message []byte, role Role, at Instant) (PublicKey, error) {
	cached, _ := t.signers.Load(string(message))
	r, _ := cached.(*KeyRecord)
	if r == nil || r.Role != role {
		var err error
		if r, err = t.OpenKeyRecord(message, role); err != nil {
			return PublicKey{}, err
		}
		if !r.Revoked {
			t.signers.Store(string(message), r)
		}
	}
	if ended := t.endOf(holder{role, r.Key}); r.Revoked || ended != 0 && ended <= at {
		return PublicKey{}, Errorf(CodeUnauthenticated, "it is signed with the key of the %s %.64q, which is revoked", role, r.Name)
	}
	return r.Key, nil
}

// openFromWorker decodes a message, and verifies it with the worker's record that signerOf finds in it.
func openFromWorker[T any](t *Trust, l label, message []byte, signerOf func(*T) []byte) (*T, error) {
	return openSigned(t, RoleWorker, atPresent, l, message, signerOf)
}

// openSigned is openFromWorker for either role, and for a message that is known to have existed at a time.
func openSigned[T any](t *Trust, role Role, at Instant, l label, message []byte, signerOf func(*T) []byte) (*T, error) {
	v := new(T)
	if err := Unmarshal(payloadOf(message), v); err != nil {
		return nil, Errorf(CodeUnauthenticated, "the %s's message is malformed: %v", role, err)
	}
	key, err := t.openKeyAt(signerOf(v), role, at)
	if err != nil {
		return nil, err
	}
	if !key.signed(l, message) {
		return nil, Errorf(CodeUnauthenticated, "the %s's message has a wrong signature: it was altered or forged", role)
	}
	return v, nil
}
