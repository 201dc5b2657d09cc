package egress_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// held is a session that has one value for any name, or none.
type held struct{ value atomic.Pointer[string] }

func (h *held) Holds(string, string) bool { return h.value.Load() != nil }

func (h *held) Value(string, string) (string, error) {
	if value := h.value.Load(); value != nil {
		return *value, nil
	}
	return "", errors.New("is not set")
}

func inspectSession(t *testing.T, handler http.HandlerFunc, paths ...string) (*inspection, *held) {
	in, session := inspect(t, handler, func(_ *egress.Config, c *egress.Credential) {
		c.Name, c.From, c.ValueFile, c.Paths = "api", egress.FromSession, "", paths
	}), &held{}
	in.SessionCredentials = session
	return in, session
}

func TestSessionCredential_IsSentOnItsPathsWhileAJobRuns(t *testing.T) {
	t.Parallel()
	in, session := inspectSession(t, nil, "/v1")
	in.wantSent("/other", "X-Key", "")
	if notices := in.endJob(); len(notices) > 0 {
		t.Errorf("a path that has no credential gave the notices %v", notices)
	}
	in.wantSent("/v1", "X-Key", "")
	end := in.BeginJob()
	in.wantSent("/v1/a", "X-Key", "")
	in.wantSent("/v1/b", "X-Key", "")
	session.value.Store(new(secret))
	in.wantSent("/v1", "X-Key", secret)
	in.wantSent("/other", "X-Key", "")
	if notices := end(); len(notices) != 1 || notices[0].Code != wire.NoticeCredentialMissing || !strings.Contains(notices[0].Message, `"api" is not set`) {
		t.Errorf("notices = %v, want one of the missing credential", notices)
	}
	in.wantRefused("credentials", http.StatusForbidden, "GET /v1")
}

func TestSessionCredential_IsMaskedAfterItsEndAndOnlyInItsOwnSession(t *testing.T) {
	t.Parallel()
	in, session := inspectSession(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<"+secret+">") })
	for _, value := range []*string{new(secret), new("another-0123456789"), nil} {
		session.value.Store(value)
		if _, text := in.send("GET /"); !strings.Contains(text, "<"+strings.Repeat("*", len(secret))+">") {
			t.Errorf("the reply is %q, want the secret masked", text)
		}
	}
	// Asterisks would tell another session that its guess was right.
	other := in.sibling()
	other.SessionCredentials = &held{}
	if _, text := other.send("GET /"); !strings.Contains(text, secret) {
		t.Errorf("another session's reply is %q, want it unchanged", text)
	}
}

func TestSessionCredential_ItsEndBreaksOffARequestThatHasBegun(t *testing.T) {
	t.Parallel()
	in, session := inspectSession(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			_, _ = io.WriteString(w, "begun.")
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	})
	for _, path := range []string{"/stream", "/silent"} {
		session.value.Store(new(secret))
		replied, failed := make(chan int, 1), make(chan error, 1)
		go func() {
			reply, err := in.client().RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://api.test"+path, nil)))
			if err == nil {
				defer reply.Body.Close()
				replied <- reply.StatusCode
				_, err = io.ReadAll(reply.Body)
			}
			failed <- err
		}()
		await(t, in.seen, "the request")
		if path == "/stream" {
			await(t, replied, "the reply to begin")
		}
		session.value.Store(nil)
		if err := await(t, failed, "the end of "+path); path == "/stream" && err == nil {
			t.Error("the reply that was broken off looks whole")
		}
		if path == "/silent" && await(t, replied, "the denial") != http.StatusForbidden {
			t.Error("the request that had no reply yet was not answered with 403")
		}
		in.wantRecord("deny", "credentials")
	}
}

func TestUseSecret_GivesTheCAThatWorkersOfThatGenerationHave(t *testing.T) {
	t.Parallel()
	withSecrets := func(later ...[]byte) *inspection {
		return inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.LaterSecrets = later })
	}
	own := func(in *inspection) []byte {
		ca, _, _ := bytes.Cut(in.Roots(), []byte("-----END"))
		return ca
	}
	older, newer := withSecrets(), withSecrets(bytes.ToUpper(fleetSecret))
	if bytes.Equal(own(older), own(newer)) {
		t.Error("a new secret has the old CA")
	}
	newer.wantSent("/", "X-Key", secret)
	newer.UseSecret(0)
	older.UseSecret(1)
	if !bytes.Equal(own(older), own(newer)) {
		t.Error("the two have no CA in common")
	}
	newer.wantSent("/", "X-Key", secret)
}
