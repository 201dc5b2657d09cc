package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Credentials opens those of one session for its broker. It reads the record at each call, and keeps no value.
type Credentials struct {
	Place   queue.Place
	Records Records
	// Keys is empty on a worker that is held below protocol 8: it could not remove a credential, so it uses none.
	Keys []wire.OpeningKey
}

// Value implements egress.SessionCredentials.
func (c Credentials) Value(name, host string) (string, error) {
	held, err := c.find(name, host)
	if err != nil {
		return "", err
	}
	value, err := c.Open(name, &held.Value)
	if err != nil {
		return "", fmt.Errorf("cannot be opened by the worker that has the session now (%w)", err)
	}
	return value, nil
}

// Holds implements egress.SessionCredentials.
func (c Credentials) Holds(name, host string) bool {
	_, err := c.find(name, host)
	return err == nil
}

// Open returns a value that was sealed for this session under this name.
func (c Credentials) Open(name string, sealed *wire.SealedValue) (string, error) {
	return wire.Binding{Tenant: c.Place.Tenant, Scope: c.Place.Scope, Name: name}.Open(sealed, c.Keys)
}

func (c Credentials) find(name, host string) (*queue.Credential, error) {
	switch held := c.Records.Record().Credential(name); {
	case held == nil:
		return nil, errors.New("is not set")
	case held.Ended(time.Now()):
		return nil, errors.New("has reached the end of its time")
	case !slices.Contains(held.Hosts, host):
		return nil, errors.New("was set before its profile named that host")
	default:
		return held, nil
	}
}

// SetCredential replaces the session's credential of this name, or with nil removes it. It never waits for a start.
// It counts as a use, so that destroy_after does not take the new credential with an old sandbox.
func (o *Owner) SetCredential(ctx context.Context, name string, next *queue.Credential) error {
	o.change(func() { o.renewing++ })
	defer o.change(func() { o.renewing-- })
	if err := o.when(ctx, func() bool { return o.state != Stopping }); err != nil { // an expiry would take it
		return err
	}
	o.driver.touch()
	return o.driver.saveRecord(func(r *queue.Record) {
		r.Credentials = slices.DeleteFunc(r.Credentials, func(c queue.Credential) bool { return c.Name == name })
		if next != nil {
			r.Credentials = append(r.Credentials, *next)
		}
		if len(r.Credentials) > wire.MaxCredentials {
			r.Credentials = slices.DeleteFunc(r.Credentials, func(c queue.Credential) bool { return c.Name != name && c.Ended(time.Now()) })
		}
	})
}

// dropEndedValues keeps only the name and the end of each credential whose time is over, which its notice needs.
func dropEndedValues(r *queue.Record, now time.Time) {
	for i, c := range r.Credentials {
		if c.Ended(now) {
			r.Credentials[i].Value = wire.SealedValue{Ends: c.Value.Ends}
		}
	}
}
