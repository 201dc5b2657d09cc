package queue

import (
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Credential is one that belongs to a session.
type Credential struct {
	Name string `msgpack:"name"`
	// Hosts are those that the profile gave the name when it was set. A later configuration cannot send it elsewhere.
	Hosts []string         `msgpack:"hosts"`
	Value wire.SealedValue `msgpack:"value"`
}

// Ended reports whether its time is over.
func (c *Credential) Ended(now time.Time) bool { return !now.Before(c.Value.Ends.Time()) }

// Credential returns the session's credential of this name, which may have ended, or nil.
func (r Record) Credential(name string) *Credential {
	if i := slices.IndexFunc(r.Credentials, func(c Credential) bool { return c.Name == name }); i >= 0 {
		return &r.Credentials[i]
	}
	return nil
}
