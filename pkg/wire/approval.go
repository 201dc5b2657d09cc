package wire

// An Approval lets one build run, and says what else it may do. Only an operator's key signs one.
type Approval struct {
	// Hash is the module's, and Manifest the MessageDigest of its sealed Manifest.
	Hash     string   `msgpack:"hash"`
	Manifest Digest   `msgpack:"manifest"`
	Granted  []string `msgpack:"granted,omitempty"`
	Rejected []string `msgpack:"rejected,omitempty"`
	Decided  Instant  `msgpack:"decided"`
	Signer   []byte   `msgpack:"signer"`
}

// Seal sets a.Signer and returns the signed message.
func (a *Approval) Seal(s Signer) []byte {
	a.Signer = s.Record
	return s.Key.seal(labelApproval, a)
}

// OpenApproval verifies that one of the fleet's operators signed the message.
func (t *Trust) OpenApproval(message []byte) (*Approval, error) {
	return openSigned(t, RoleOperator, atPresent, labelApproval, message, func(a *Approval) []byte { return a.Signer })
}

// A Withdrawal voids the approvals of an extension's name that were decided before a time. Only an operator's key signs one.
type Withdrawal struct {
	Tenant string  `msgpack:"tenant"`
	Name   string  `msgpack:"name"`
	Before Instant `msgpack:"before"`
	Signer []byte  `msgpack:"signer"`
}

// Seal sets w.Signer and returns the signed message.
func (w *Withdrawal) Seal(s Signer) []byte {
	w.Signer = s.Record
	return s.Key.seal(labelWithdrawal, w)
}

// OpenWithdrawal verifies that one of the fleet's operators signed the message.
func (t *Trust) OpenWithdrawal(message []byte) (*Withdrawal, error) {
	return openSigned(t, RoleOperator, atPresent, labelWithdrawal, message, func(w *Withdrawal) []byte { return w.Signer })
}

// Withdraw takes in a verified Withdrawal, for good.
func (t *Trust) Withdraw(w *Withdrawal) {
	keepBest(&t.withdrawn, [2]string{w.Tenant, w.Name}, w.Before, func(old Instant) bool { return w.Before > old })
}

// WithdrawnBefore returns the time before which the approvals of an extension are void, or zero.
func (t *Trust) WithdrawnBefore(tenant, name string) Instant {
	value, _ := t.withdrawn.Load([2]string{tenant, name})
	before, _ := value.(Instant)
	return before
}
