package wire

import "time"

// ExpiredAt reports whether the key's time is over at some moment.
func (r *KeyRecord) ExpiredAt(t time.Time) bool { return r.Expires != 0 && InstantOf(t) >= r.Expires }

// CheckTime refuses a request that the fleet got when the key's time was over.
func (r *KeyRecord) CheckTime(accepted time.Time) error {
	if !r.ExpiredAt(accepted) {
		return nil
	}
	how := "expired"
	if r.Retired {
		how = "was retired"
	}
	return Errorf(CodeUnauthenticated, "the signing key %s at %s; ask the fleet's operator for new credentials", how, r.Expires.Time().UTC().Format(time.RFC3339))
}

// Life returns how long the key was made to last, or zero for ever. It means nothing once the key is retired.
func (r *KeyRecord) Life() time.Duration {
	if r.Expires == 0 {
		return 0
	}
	return r.Expires.Time().Sub(r.Created.Time())
}
