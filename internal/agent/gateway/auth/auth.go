// Package auth says who sent a request to the gateway.
package auth

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The headers that name the end user, and that user's groups.
const (
	headerUser   = "Sandyard-User"
	headerGroups = "Sandyard-Groups"
)

// Keys checks API keys and their tokens, and slows whoever sends wrong ones. It is safe for concurrent use.
type Keys struct {
	// Agents maps each key to the agent that it stands for.
	Agents  map[string]*client.Client
	guesses *guesses
}

// NewKeys returns the Keys of some agents.
func NewKeys(agents map[string]*client.Client) Keys {
	return Keys{agents, &guesses{seed: maphash.MakeSeed()}}
}

type admittedKey struct{}

// OnAdmit returns a request that calls admitted when its key or token is accepted.
func OnAdmit(r *http.Request, admitted func()) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), admittedKey{}, admitted))
}

// admit takes the key that a request has shown, or "" for a wrong one, and returns any refusal.
func (k Keys) admit(r *http.Request, key string, wrong error) error {
	switch {
	case len(key) < unguessableBytes && !k.guesses.allow(r.RemoteAddr, key != ""):
		return errGuessing
	case key == "":
		return wrong
	}
	if admitted, ok := r.Context().Value(admittedKey{}).(func()); ok {
		admitted()
	}
	return nil
}

var (
	errWrongKey   = wire.Errorf(wire.CodeUnauthenticated, "the API key is missing or unknown; send it as %s, or as a bearer token", e2bapi.HeaderAPIKey)
	errWrongToken = wire.Errorf(wire.CodeUnauthenticated, "the access token is missing, or not that of this sandbox")
)

// A Caller has shown a key, or a token that was made with one.
type Caller struct {
	api.Caller
	key string
}

func sign(key, text string) []byte {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// ByKey identifies the sender of a request that has an API key. It compares keys in constant time.
func (k Keys) ByKey(r *http.Request) (Caller, error) {
	bearer, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	given := cmp.Or(r.Header.Get(e2bapi.HeaderAPIKey), bearer)
	if given == "" { // no guess
		return Caller{}, errWrongKey
	}
	var shown string
	digest := sign(given, "")
	for key := range k.Agents {
		if hmac.Equal(digest, sign(key, "")) {
			shown = key
		}
	}
	if err := k.admit(r, shown, errWrongKey); err != nil {
		return Caller{}, err
	}
	user, err := Header(r, headerUser)
	groups := slices.DeleteFunc(HeaderList(r, headerGroups), func(group string) bool { return group == "" })
	return Caller{api.Caller{Client: k.Agents[shown], User: user, Groups: groups}, shown}, err
}

// Header reads one that names something. It refuses an empty one, which must not fall back to the default.
func Header(r *http.Request, name string) (string, error) {
	if values := r.Header.Values(name); len(values) > 1 || slices.Contains(values, "") {
		return "", wire.Errorf(wire.CodeInvalidRequest, "%s is empty, or repeated", name)
	}
	return r.Header.Get(name), nil
}

// HeaderList reads one that may be repeated, or have commas between its items.
func HeaderList(r *http.Request, name string) (items []string) {
	for _, value := range r.Header.Values(name) {
		for item := range strings.SplitSeq(value, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

// A claim is the part of a token that says who the caller was.
type claim struct {
	User   string   `json:"u,omitempty"`
	Groups []string `json:"g,omitempty"`
}

var base64URL = base64.RawURLEncoding

// Token opens one sandbox, in place of the key.
func (c Caller) Token(sandboxID string) string {
	who, _ := json.Marshal(claim{c.User, c.Groups}) // only strings
	return base64URL.EncodeToString(who) + "." + base64URL.EncodeToString(sign(c.key, "sandyard/gateway-token/1 "+sandboxID+" "+string(who)))
}

// ByToken identifies the sender of a request that has a sandbox's token.
func (k Keys) ByToken(r *http.Request, token, sandboxID string) (Caller, error) {
	var who claim
	encoded, _, _ := strings.Cut(token, ".")
	if text, err := base64URL.DecodeString(encoded); err != nil || json.Unmarshal(text, &who) != nil {
		return Caller{}, errWrongToken
	}
	var holder Caller
	for key, agent := range k.Agents {
		c := Caller{api.Caller{Client: agent, User: who.User, Groups: who.Groups}, key}
		if hmac.Equal([]byte(token), []byte(c.Token(sandboxID))) {
			holder = c
		}
	}
	if err := k.admit(r, holder.key, errWrongToken); err != nil {
		return Caller{}, err
	}
	return holder, nil
}
