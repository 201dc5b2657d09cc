package wire

import (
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
	// Version orders the records of one key: the highest holds.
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

// A Trust verifies messages against a fleet's root key. It is safe for concurrent use.
type Trust struct {
	root    PublicKey
	workers sync.Map // a verified, sealed worker record to its PublicKey

	ended          sync.Map // a PublicKey to the *KeyRecord of its complete revocation
	sharedKeyEnded atomic.Bool
}

// NewTrust returns a Trust that pins root.
func NewTrust(root PublicKey) *Trust { return &Trust{root: root} }

// Root returns the key that t pins.
func (t *Trust) Root() PublicKey { return t.root }

// Learn takes in the verified record of a worker's or an operator's key. It never forgets a complete revocation.
func (t *Trust) Learn(r *KeyRecord) {
	if !r.Revoked || r.Ended == 0 {
		return
	}
	t.ended.LoadOrStore(r.Key, r)
	if r.Role == RoleWorker && r.Name == SharedWorkerName {
		t.sharedKeyEnded.Store(true)
	}
}

// Ended returns when a worker's or an operator's key was revoked, or zero if t has not learnt that it was.
func (t *Trust) Ended(key PublicKey) Instant {
	if r, ok := t.ended.Load(key); ok {
		return r.(*KeyRecord).Ended
	}
	return 0
}

// AcceptsUnsigned reports whether workers of the first release, which sign no session's record, may still serve.
func (t *Trust) AcceptsUnsigned() bool { return !t.sharedKeyEnded.Load() }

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
	if role == RoleAgent {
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

func (t *Trust) openLiveKey(message []byte, role Role) (PublicKey, error) {
	r, err := t.OpenKeyRecord(message, role)
	if err != nil {
		return PublicKey{}, err
	}
	if r.Revoked {
		return PublicKey{}, Errorf(CodeUnauthenticated, "the %s's key is revoked", role)
	}
	return r.Key, nil
}

// openFromWorker decodes a message, and verifies it with the worker's record that signerOf finds in it.
func openFromWorker[T any](t *Trust, l label, message []byte, signerOf func(*T) []byte) (*T, error) {
	v := new(T)
	if err := Unmarshal(payloadOf(message), v); err != nil {
		return nil, Errorf(CodeUnauthenticated, "a worker's message is malformed: %v", err)
	}
	signer := signerOf(v)
	cached, _ := t.workers.Load(string(signer))
	key, ok := cached.(PublicKey)
	if !ok {
		var err error
		key, err = t.openLiveKey(signer, RoleWorker)
		if err != nil {
			return nil, err
		}
		t.workers.Store(string(signer), key)
	}
	if !key.signed(l, message) {
		return nil, Errorf(CodeUnauthenticated, "a worker's message has a wrong signature: it was altered or forged")
	}
	return v, nil
}
