package client

import (
	"reflect"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FuzzParseHandle requires that a handle names a scope of the key that uses it, whatever it holds.
func FuzzParseHandle(f *testing.F) {
	for _, mode := range handleModes {
		f.Add(reference{mode: mode, profile: "default", user: "ann", session: "s.*", id: "a", issued: 1, hash: make([]byte, handleHash)}.handle())
	}
	f.Add(reference{mode: wire.PerSession, id: "a", hash: make([]byte, handleHash), work: make([]byte, handleHash)}.handle())
	f.Add(handlePrefix)
	f.Add(workHandlePrefix)
	f.Fuzz(func(t *testing.T, handle string) {
		key := &wire.KeyRecord{Tenant: "acme", Name: "ada"}
		r, err := parseHandle(handle, key)
		if err != nil {
			if wire.CodeOf(err) != wire.CodeInvalidRequest {
				t.Errorf("error %v, want invalid_request", err)
			}
			return
		}
		own := wire.Address{Tenant: "acme", Agent: "ada", User: r.user, Profile: r.profile, Session: r.session, ID: r.id}
		if again, err := parseHandle(r.handle(), key); err != nil || !reflect.DeepEqual(again, r) || r.scope != own.Scope(r.mode) {
			t.Errorf("%+v reads back as %+v, %v; want the same, in ada's scope", r, again, err)
		}
	})
}
