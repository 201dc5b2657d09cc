// Package auth says who sent a request to the gateway.
package auth

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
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

// Keys maps each API key to the agent that it stands for.
type Keys map[string]*client.Client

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
	given := sign(cmp.Or(r.Header.Get(e2bapi.HeaderAPIKey), bearer), "")
	for key, agent := range k {
		if hmac.Equal(given, sign(key, "")) {
			user, err := Header(r, headerUser)
			groups := slices.DeleteFunc(HeaderList(r, headerGroups), func(group string) bool { return group == "" })
			return Caller{api.Caller{Client: agent, User: user, Groups: groups}, key}, err
		}
	}
	return Caller{}, wire.Errorf(wire.CodeUnauthenticated, "the API key is missing or unknown; send it as %s, or as a bearer token", e2bapi.HeaderAPIKey)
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

// ByToken identifies the holder of a sandbox's token.
func (k Keys) ByToken(token, sandboxID string) (Caller, error) {
	var who claim
	encoded, _, _ := strings.Cut(token, ".")
	if text, err := base64URL.DecodeString(encoded); err == nil && json.Unmarshal(text, &who) == nil {
		for key, agent := range k {
			c := Caller{api.Caller{Client: agent, User: who.User, Groups: who.Groups}, key}
			if hmac.Equal([]byte(token), []byte(c.Token(sandboxID))) {
				return c, nil
			}
		}
	}
	return Caller{}, wire.Errorf(wire.CodeUnauthenticated, "the access token is missing, or not that of this sandbox")
}
