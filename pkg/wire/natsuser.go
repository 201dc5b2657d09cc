package wire

import "time"

// NamesNATSUser reports whether the record says how NATS knows the key. Those that the first release wrote do not.
func (r *KeyRecord) NamesNATSUser() bool { return r.NATSIssuer != "" || r.NATSUser != "" }

// MayConnect reports whether NATS is to let the key's user in. A user expires by itself, so an
// expired key is left out only to make room, and only after a day, in case this clock is ahead.
func (r *KeyRecord) MayConnect() bool {
	return !r.TakenBack() && !r.ExpiredAt(time.Now().Add(-24*time.Hour))
}
