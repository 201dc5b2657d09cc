package wire

// MayConnect reports whether NATS is to let the key's user in.
func (r *KeyRecord) MayConnect() bool { return !r.Revoked }
