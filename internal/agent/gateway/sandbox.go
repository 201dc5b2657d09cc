package gateway

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A sandbox's id is its session's name: a prefix, random letters, and its profile in hexadecimal.
const (
	idPrefix      = "e2b"
	idRandomBytes = 20
)

func newID(profile string) string {
	return idPrefix + strings.ToLower(rand.Text()[:idRandomBytes]) + hex.EncodeToString([]byte(profile))
}

func profileOf(id string) (profile string, ok bool) {
	name, err := hex.DecodeString(id[min(len(id), len(idPrefix)+idRandomBytes):])
	return string(name), err == nil && len(name) > 0 && strings.HasPrefix(id, idPrefix)
}

// The labels of a session hold both its metadata and its variables, each under a prefix.
const labelMetadata, labelEnv = "metadata.", "env."

// A sandbox is a session that exists, as one caller has just found it.
type sandbox struct {
	caller
	*wire.SessionInfo
}

func notFound(status int, id string) error {
	return failure(status, "the sandbox %.100q was not found: it was killed, has reached its timeout, or is another's", id)
}

func (c caller) options(profile, session string) client.Options {
	return client.Options{Profile: profile, Session: session, User: c.User, Groups: c.Groups}
}

func (c caller) find(ctx context.Context, id string) (*sandbox, error) {
	profile, ok := profileOf(id)
	if !ok {
		return nil, notFound(http.StatusNotFound, id)
	}
	info, err := c.client.Session(ctx, c.options(profile, id))
	if err != nil {
		return nil, err
	}
	if info == nil || info.Tenure == nil {
		return nil, notFound(http.StatusNotFound, id)
	}
	return &sandbox{c, info}, nil
}

func (s *sandbox) paused() bool { return s.Tenure.Paused(time.Now()) }

func (s *sandbox) labels(prefix string) map[string]string {
	labels := map[string]string{}
	for name, value := range s.Tenure.Terms.Labels {
		if name, ok := strings.CutPrefix(name, prefix); ok {
			labels[name] = value
		}
	}
	return labels
}

// in are the options of any request. None makes a new sandbox, which would lack this one's terms.
func (s *sandbox) in() client.Options {
	o := s.options(s.Profile, s.Session)
	o.Existing = true
	return o
}

// with adds the sandbox's variables, and over them a request's own.
func (s *sandbox) with(env map[string]string) client.Options {
	o := s.in()
	o.Env = s.labels(labelEnv)
	maps.Copy(o.Env, env)
	return o
}

func (s *sandbox) do(ctx context.Context, action client.Action) error {
	_, err := s.client.Do(ctx, action, s.in())
	return err
}

// inside adds a route that reaches into a running sandbox, with its token.
func (g *gateway) inside(pattern string, handler func(http.ResponseWriter, *http.Request, *sandbox) error) {
	g.handle(pattern, func(w http.ResponseWriter, r *http.Request) error {
		if r.URL.Query().Has("signature") {
			return unsupported("signed URLs, which do not name their sandbox")
		}
		id := r.Header.Get(e2bapi.HeaderSandbox)
		c, err := g.holderOf(r, id)
		if err != nil {
			return err
		}
		s, err := c.find(r.Context(), id)
		switch user, _, _ := r.BasicAuth(); {
		case err != nil && asFailure(err).Code == http.StatusNotFound:
			return notFound(http.StatusBadGateway, id) // as the SDKs expect
		case err != nil:
			return err
		case s.paused():
			return failure(http.StatusBadGateway, "the sandbox %s is paused; connect to it to resume it", id)
		case !isTheUser(user), !isTheUser(r.URL.Query().Get("username")):
			return unsupported("the option user: a sandbox has one, and it is not root")
		}
		return handler(w, r, s)
	})
}

// isTheUser takes E2B's usual name for the sandbox's own.
func isTheUser(name string) bool { return name == "" || name == "user" || name == "agent" }
