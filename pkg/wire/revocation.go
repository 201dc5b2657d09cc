package wire

import (
	"cmp"
	"sync"
)

// A holder is a key in a role. An operator can revoke a worker's key, which must not end an operator's that it passes off as one.
type holder struct {
	role Role
	key  PublicKey
}

// rank is higher for a role whose records fewer keys can sign.
func (r Role) rank() int {
	switch r {
	case RoleOperator, RoleReader:
		return 2
	case RoleWorker:
		return 1
	case RoleAgent:
	}
	return 0
}

// TakenBack reports whether the record ends its key, so that workers must remember it.
func (r *KeyRecord) TakenBack() bool { return r.Revoked || r.Retired }

// Supersedes reports whether r takes the place of another verified record of its key. No version undoes a revocation.
func (r *KeyRecord) Supersedes(old *KeyRecord) bool {
	switch {
	case r.Role.rank() != old.Role.rank():
		return r.Role.rank() > old.Role.rank()
	case r.Revoked != old.Revoked:
		return r.Revoked
	case r.TakenBack() != old.TakenBack():
		return r.TakenBack()
	case (r.Ended == 0) != (old.Ended == 0):
		return r.Ended != 0
	}
	return r.Version > old.Version
}

// Learn takes in the verified record of a worker's or an operator's key. It never forgets a complete revocation, or puts its end later.
func (t *Trust) Learn(r *KeyRecord) {
	if !r.Revoked || r.Ended == 0 {
		return
	}
	keepBest(&t.ended, holder{r.Role, r.Key}, r.Ended, func(old Instant) bool { return r.Ended < old })
	if r.Role == RoleWorker && r.Name == SharedWorkerName {
		t.sharedKeyEnded.Store(true)
	}
}

// keepBest stores a time under a key, unless there is one that it does not beat.
func keepBest(times *sync.Map, key any, value Instant, beats func(old Instant) bool) {
	for {
		old, had := times.LoadOrStore(key, value)
		if !had || !beats(old.(Instant)) || times.CompareAndSwap(key, old, value) {
			return
		}
	}
}

// Hear is Learn for a sealed record from anyone. It is verified only once a message of its key is met, so that a short-lived program does not pay for all.
func (t *Trust) Hear(sealed []byte) {
	r := PeekKeyRecord(sealed)
	h := holder{r.Role, r.Key}
	if earlier, had := t.heard.Swap(h, string(sealed)); had && earlier != string(sealed) {
		t.verifyHeard(h, earlier.(string))
	}
}

func (t *Trust) verifyHeard(h holder, sealed string) {
	if r, err := t.OpenKeyRecord([]byte(sealed), h.role); err == nil {
		t.Learn(r)
	}
}

func (t *Trust) endOf(h holder) Instant {
	if sealed, ok := t.heard.Load(h); ok {
		t.verifyHeard(h, sealed.(string))
		t.heard.CompareAndDelete(h, sealed)
	}
	value, _ := t.ended.Load(h)
	ended, _ := value.(Instant)
	return ended
}

// Ended returns when a worker's or an operator's key was revoked, or zero if t has not learnt that it was.
func (t *Trust) Ended(key PublicKey) Instant {
	return cmp.Or(t.endOf(holder{RoleOperator, key}), t.endOf(holder{RoleWorker, key}))
}

// Disowns reports whether a record that once verified was signed by an operator who has been revoked since.
func (t *Trust) Disowns(r *KeyRecord) bool {
	if r.Issuer == nil {
		return false
	}
	_, err := t.openLiveKey(r.Issuer, RoleOperator)
	return err != nil
}

// AcceptsUnsigned reports whether workers of the first release, which sign no session's record, may still serve.
func (t *Trust) AcceptsUnsigned() bool { return !t.sharedKeyEnded.Load() }
