package gateway

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/sandyard-project/sandyard/internal/agent/mcp"
	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// The headers that name the end user, and that user's groups.
const (
	headerUser   = "Sandyard-User"
	headerGroups = "Sandyard-Groups"
)

// A Key is an API key, and the agent that it stands for.
type Key struct {
	secret string
	client *client.Client
	tools  *mcp.Fleet
}

// NewKey leaves closing the client to the caller.
func NewKey(secret string, c *client.Client) *Key {
	return &Key{secret: secret, client: c, tools: mcp.NewFleet(func() (*client.Client, error) { return c, nil })}
}

func sign(secret string, text string) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// A caller is a key's agent, acting for an end user or for none.
type caller struct {
	*Key   `json:"-"`
	User   string   `json:"u,omitempty"`
	Groups []string `json:"g,omitempty"`
}

// callerOf goes by the API key.
func (g *gateway) callerOf(r *http.Request) (caller, error) {
	bearer, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	given := sign(cmp.Or(r.Header.Get(e2bapi.HeaderAPIKey), bearer), "")
	for _, key := range g.Keys {
		if !hmac.Equal(given, sign(key.secret, "")) {
			continue
		}
		users := r.Header.Values(headerUser)
		if len(users) > 1 || len(users) == 1 && users[0] == "" { // it must not fall back to the agent's own sandboxes
			return caller{}, failure(http.StatusBadRequest, "%s is empty, or repeated", headerUser)
		}
		c := caller{Key: key, User: r.Header.Get(headerUser)}
		for group := range strings.FieldsFuncSeq(strings.Join(r.Header.Values(headerGroups), ","), func(r rune) bool { return r == ',' }) {
			c.Groups = append(c.Groups, strings.TrimSpace(group))
		}
		return c, nil
	}
	return caller{}, failure(http.StatusUnauthorized, "the API key is missing or unknown; send it as %s, or as a bearer token", e2bapi.HeaderAPIKey)
}

var base64URL = base64.RawURLEncoding

// token opens one sandbox. The SDKs send it in place of the key, so it also says who the caller was.
func (c caller) token(sandboxID string) string {
	who, _ := json.Marshal(c) // only strings
	return base64URL.EncodeToString(who) + "." + base64URL.EncodeToString(sign(c.secret, "sandyard/gateway-token/1 "+sandboxID+" "+string(who)))
}

// holderOf goes by a sandbox's token.
func (g *gateway) holderOf(r *http.Request, sandboxID string) (c caller, err error) {
	token := cmp.Or(r.Header.Get(e2bapi.HeaderAccessToken), r.Header.Get(e2bapi.HeaderTrafficToken))
	claim, _, _ := strings.Cut(token, ".")
	if who, err := base64URL.DecodeString(claim); err == nil && json.Unmarshal(who, &c) == nil {
		for _, c.Key = range g.Keys {
			if hmac.Equal([]byte(token), []byte(c.token(sandboxID))) {
				return c, nil
			}
		}
	}
	return caller{}, failure(http.StatusUnauthorized, "the access token is missing, or not that of this sandbox")
}
