package wire

// NamesNATSUser reports whether the record says how NATS knows the key. Those that the first release wrote do not.
func (r *KeyRecord) NamesNATSUser() bool { return r.NATSIssuer != "" || r.NATSUser != "" }

// MayConnect reports whether NATS is to let the key's user in.
func (r *KeyRecord) MayConnect() bool { return !r.Revoked }
