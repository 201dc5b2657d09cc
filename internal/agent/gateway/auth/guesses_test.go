package auth

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestKeys_SlowGuessingAndLockNoLongKeyOut(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("k", unguessableBytes)
	short := long[1:]
	for name, try := range map[string]func(Keys, *http.Request, string) (Caller, error){
		"key": func(k Keys, r *http.Request, key string) (Caller, error) {
			r.Header.Set("Authorization", "Bearer "+key)
			return k.ByKey(r)
		},
		"token": func(k Keys, r *http.Request, key string) (Caller, error) {
			return k.ByToken(r, Caller{key: key}.Token("box"), "box")
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			keys := NewKeys(map[string]*client.Client{short: nil, long: nil})
			want := func(from, key string, code wire.Code) {
				t.Helper()
				r := httptest.NewRequest(http.MethodGet, "/", nil)
				r.RemoteAddr = from
				if _, err := try(keys, r, key); wire.CodeOf(err) != code {
					t.Fatalf("the %s %q from %s gave %v, want %q", name, key, from, err, code)
				}
			}
			const guesser, neighbour = "[2001:db8::1]:1", "[2001:db8::2]:2"
			for range guessBurst {
				want(guesser, short, "")
				want(guesser, "wrong", wire.CodeUnauthenticated)
			}
			want(neighbour, "wrong", wire.CodeQuotaExceeded)
			want(guesser, short, wire.CodeQuotaExceeded) // or the refusals would tell which guess is right
			want(guesser, long, "")
			time.Sleep(guessEvery)
			want(guesser, short, "")
			want(guesser, "wrong", wire.CodeUnauthenticated)
			want(guesser, "wrong", wire.CodeQuotaExceeded)
		})
	}
}

func TestGuesses_CountEachAddressApart(t *testing.T) {
	t.Parallel()
	g := NewKeys(nil).guesses
	for g.allow("192.0.2.1:1", false) {
	}
	if !g.allow("192.0.2.2:1", false) && !g.allow("192.0.2.3:1", false) { // one may share its slot
		t.Error("one address has used up the guesses of others")
	}
}
