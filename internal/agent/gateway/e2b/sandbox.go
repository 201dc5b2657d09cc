package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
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
	auth.Caller
	*wire.SessionInfo
}

func notFound(status int, id string) error {
	return failure(status, "the sandbox %.100q was not found: it was killed, has reached its timeout, or is another's", id)
}

func find(ctx context.Context, c auth.Caller, id string) (*sandbox, error) {
	profile, ok := profileOf(id)
	if !ok {
		return nil, notFound(http.StatusNotFound, id)
	}
	info, err := c.Client.Session(ctx, c.Options(profile, id))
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

// options are those of any request. None makes a new sandbox, which would lack this one's terms.
func (s *sandbox) options() client.Options {
	o := s.Options(s.Profile, s.Session)
	o.Existing = true
	return o
}

// optionsWith adds the sandbox's variables, and over them a request's own.
func (s *sandbox) optionsWith(env map[string]string) client.Options {
	o := s.options()
	o.Env = s.labels(labelEnv)
	maps.Copy(o.Env, env)
	return o
}

func (s *sandbox) do(ctx context.Context, action client.Action) error {
	_, err := s.Client.Do(ctx, action, s.options())
	return err
}

// onState runs a line of shell in the folder that holds the gateway's notes, and returns its output.
// Unlike a file operation, that reaches the home also through a guest below protocol 7.
func onState(ctx context.Context, s *sandbox, script string, args ...string) ([]byte, error) {
	script = "mkdir -p ~/.sandyard/gateway/contexts && cd ~/.sandyard/gateway && " + script
	r, err := s.Client.Do(ctx, client.Argv(append([]string{"sh", "-c", script, "sh"}, args...)...), s.options())
	err = cmp.Or(err, unfinished(r))
	if err == nil && (r.ExitCode != 0 || r.StdoutDropped > 0) {
		err = failure(http.StatusInternalServerError, "the gateway cannot use its notes in ~/.sandyard/gateway: %.500s", r.Stderr)
	}
	return r.Stdout, err
}

// withToken adds a route that reaches into a running sandbox, with its token.
func (g *router) withToken(pattern string, handler func(http.ResponseWriter, *http.Request, *sandbox) error) {
	g.handle(pattern, func(w http.ResponseWriter, r *http.Request) error {
		if r.URL.Query().Has("signature") {
			return unsupported("signed URLs, which do not name their sandbox")
		}
		id := r.Header.Get(e2bapi.HeaderSandbox)
		c, err := g.keys.ByToken(r, cmp.Or(r.Header.Get(e2bapi.HeaderAccessToken), r.Header.Get(e2bapi.HeaderTrafficToken)), id)
		if err != nil {
			return err
		}
		s, err := find(r.Context(), c, id)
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
