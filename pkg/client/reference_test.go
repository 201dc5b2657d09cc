package client

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestParseHandle_RefusesEveryCut(t *testing.T) {
	t.Parallel()
	key, digest, long := &wire.KeyRecord{Tenant: "acme", Name: "ada"}, make([]byte, len(wire.Digest{})), strings.Repeat("7", wire.MaxNameBytes)
	for _, r := range []reference{
		{profile: "default", session: "s", id: "wvq7dn4jhc7s5fjc"},
		{profile: "default", session: "s", id: "nightly-2031", work: digest},
		{profile: long, user: long, session: long, id: long},
	} {
		r.mode, r.hash, r.issued = wire.PerSession, digest, wire.InstantOf(time.Now())
		handle := r.handle()
		if whole, err := parseHandle(handle, key); err != nil || whole.id != r.id || whole.issued != r.issued {
			t.Errorf("the whole handle of %+v reads as %+v, %v", r, whole, err)
		}
		for end := range len(handle) {
			if _, err := parseHandle(handle[:end], key); wire.CodeOf(err) != wire.CodeInvalidRequest {
				t.Errorf("id %.20s, %d characters cut off: error %v, want invalid_request", r.id, len(handle)-end, err)
			}
		}
	}
}

func TestParseHandle_ReadsThatOfTheLastRelease(t *testing.T) {
	t.Parallel()
	const handle = "t1AAAGY3kBiQXr0NvX21lC8c4yCk638W58_2QVQ13DxxJPZGVmYXVsdAAAa2VwdAB3dnE3ZG40amhjN3M1Zmpj"
	key := &wire.KeyRecord{Tenant: "acme", Name: "ada"}
	if r, err := parseHandle(handle, key); err != nil || r.id != "wvq7dn4jhc7s5fjc" || r.handle() != handle {
		t.Errorf("read %+v, %v; want its id, and the same handle again", r, err)
	}
	if _, err := parseHandle(handle[:len(handle)-2], key); wire.CodeOf(err) != wire.CodeInvalidRequest {
		t.Errorf("two characters cut off: error %v, want invalid_request", err)
	}
}

// FuzzParseHandle requires that a handle names a scope of the key that uses it, whatever it holds.
func FuzzParseHandle(f *testing.F) {
	for _, mode := range []wire.ScopeMode{wire.PerSession, wire.PerCall, wire.PerRuntime} {
		f.Add(reference{mode: mode, profile: "default", user: "ann", session: "s.*", id: "a", issued: 1, hash: make([]byte, len(wire.Digest{}))}.handle())
	}
	f.Add(reference{mode: wire.PerSession, id: "a", hash: make([]byte, len(wire.Digest{})), work: make([]byte, len(wire.Digest{}))}.handle())
	f.Add("t1")
	f.Add("t2")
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
