package e2b

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// envdVersion has the SDKs use what the gateway serves, and themselves refuse file metadata and newer watch options.
	envdVersion = "0.5.7"

	defaultLifetime = 5 * time.Minute
	// createTimeout is how long a create waits for room in the fleet.
	createTimeout = time.Minute
)

// stockTemplates stand for the default profile, unless a profile has that name.
var stockTemplates = []string{"", "base", "code-interpreter-v1"}

var errMemory = unsupported("memory: a pause keeps files, not processes")

func (g *router) routeSandboxes() {
	for _, version := range []string{"", "/v2"} {
		g.withKey("POST "+version+"/sandboxes", create)
		g.withKey("GET "+version+"/sandboxes", list)
		g.withSandbox("POST "+version+"/sandboxes/{id}/connect", resume)
	}
	g.withSandbox("GET /sandboxes/{id}", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		return replyWithSandbox(r.Context(), w, s.Caller, http.StatusOK, s.Session)
	})
	g.withSandbox("DELETE /sandboxes/{id}", kill)
	g.withSandbox("POST /sandboxes/{id}/timeout", setTimeout)
	g.withSandbox("POST /sandboxes/{id}/pause", pause)
	g.withToken("GET /health", func(w http.ResponseWriter, _ *http.Request, _ *sandbox) error {
		return reply(w, http.StatusNoContent, nil)
	})
}

func (g *router) withKey(pattern string, handler func(http.ResponseWriter, *http.Request, auth.Caller) error) {
	g.handle(pattern, func(w http.ResponseWriter, r *http.Request) error {
		c, err := g.keys.ByKey(r)
		if err != nil {
			return err
		}
		return handler(w, r, c)
	})
}

// withSandbox adds a route about one of the caller's sandboxes, running or paused.
func (g *router) withSandbox(pattern string, handler func(http.ResponseWriter, *http.Request, *sandbox) error) {
	g.withKey(pattern, func(w http.ResponseWriter, r *http.Request, c auth.Caller) error {
		s, err := find(r.Context(), c, r.PathValue("id"))
		if err != nil {
			return err
		}
		return handler(w, r, s)
	})
}

// lifetimeOf takes zero for an end at once, as E2B does.
func lifetimeOf(seconds *int32) time.Duration {
	switch {
	case seconds == nil:
		return defaultLifetime
	case *seconds == 0:
		return time.Millisecond
	}
	return time.Duration(*seconds) * time.Second
}

func create(w http.ResponseWriter, r *http.Request, c auth.Caller) error {
	var in e2bapi.NewSandbox
	if err := decode(r, &in); err != nil {
		return err
	}
	terms, err := termsOf(in)
	if err != nil {
		return err
	}
	profiles, defaultProfile, err := c.Client.Profiles(r.Context())
	if err != nil {
		return err
	}
	profile := profileFor(in.TemplateID, profiles, defaultProfile)
	o := c.Options(profile, newID(profile))
	o.StartWithin = createTimeout
	if _, err := c.Client.Do(r.Context(), client.Create(terms, lifetimeOf(in.Timeout)), o); err != nil {
		return err
	}
	return replyWithSandbox(r.Context(), w, c, http.StatusCreated, o.Session)
}

func termsOf(in e2bapi.NewSandbox) (wire.Terms, error) {
	terms := wire.Terms{Labels: map[string]string{}, PauseAtEnd: in.AutoPause, Hosts: in.Network.AllowOut}
	for name, value := range in.Metadata {
		terms.Labels[labelMetadata+name] = value
	}
	for name, value := range in.EnvVars {
		terms.Labels[labelEnv+name] = value
	}
	terms.Narrowed = len(in.Network.DenyOut) > 0 || in.AllowInternetAccess != nil && !*in.AllowInternetAccess
	isRange := func(entry string) bool {
		_, err := netip.ParsePrefix(entry)
		return err == nil
	}
	switch {
	case in.Secure != nil && !*in.Secure:
		return terms, unsupported("secure: false; a sandbox always needs its token")
	case in.AutoResume.Enabled:
		return terms, unsupported("autoResume")
	case in.AutoPauseMemory != nil && *in.AutoPauseMemory:
		return terms, unsupported("autoPauseMemory: a pause keeps files, not processes")
	case slices.ContainsFunc(in.Network.DenyOut, func(entry string) bool { return entry != e2bapi.AllTraffic }):
		return terms, unsupported("network.denyOut, other than " + e2bapi.AllTraffic)
	case slices.ContainsFunc(terms.Hosts, isRange):
		return terms, unsupported("address ranges in network.allowOut")
	case len(terms.Hosts) > 0 && !terms.Narrowed:
		return terms, unsupported("network.allowOut without denyOut " + e2bapi.AllTraffic + ": a request can only narrow its profile's network")
	}
	// Otherwise a bad variable would fail each command instead.
	probe := wire.ExecutionRequest{Op: wire.OpRun, Profile: "any", Session: "any", Command: "true", Env: in.EnvVars}
	return terms, probe.Validate()
}

func profileFor(template string, profiles []wire.Profile, defaultProfile string) string {
	if _, named := profileNamed(profiles, template); !named && slices.Contains(stockTemplates, template) {
		return defaultProfile
	}
	return template
}

func profileNamed(profiles []wire.Profile, name string) (wire.Profile, bool) {
	if i := slices.IndexFunc(profiles, func(p wire.Profile) bool { return p.Name == name }); i >= 0 {
		return profiles[i], true
	}
	return wire.Profile{}, false
}

// describe gives zero for a limit that the profile does not set.
func describe(s *sandbox, profiles []wire.Profile) e2bapi.Sandbox {
	profile, _ := profileNamed(profiles, s.Profile)
	state := e2bapi.Running
	if s.paused() {
		state = e2bapi.Paused
	}
	out := e2bapi.Sandbox{
		SandboxID: s.Session, TemplateID: s.Profile, ClientID: "sandyard", EnvdVersion: envdVersion, State: state,
		StartedAt: s.Created.Time().UTC(), EndAt: s.Tenure.Ends.Time().UTC(), Metadata: s.labels(labelMetadata),
		CPUCount: int(profile.Resources.MilliCPU+999) / 1000, MemoryMB: int(profile.Resources.MemoryMB), DiskSizeMB: int(profile.Resources.DiskMB),
	}
	terms := s.Tenure.Terms
	if terms.Narrowed {
		out.AllowInternetAccess, out.Network = new(false), e2bapi.Network{AllowOut: terms.Hosts, DenyOut: []string{e2bapi.AllTraffic}}
	}
	out.Lifecycle.OnTimeout = "kill"
	if terms.PauseAtEnd {
		out.Lifecycle.OnTimeout = "pause"
	}
	return out
}

// replyWithSandbox answers with a sandbox as it is now, and its tokens.
func replyWithSandbox(ctx context.Context, w http.ResponseWriter, c auth.Caller, status int, id string) error {
	s, err := find(ctx, c, id)
	if err != nil {
		return err
	}
	profiles, _, err := c.Client.Profiles(ctx)
	if err != nil {
		return err
	}
	out := describe(s, profiles)
	out.EnvdAccessToken, out.TrafficAccessToken = c.Token(id), c.Token(id)
	return reply(w, status, out)
}

func resume(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var in struct {
		e2bapi.Lifetime
		Memory bool `json:"memory"`
	}
	if err := decode(r, &in); err != nil {
		return err
	}
	if in.Memory {
		return errMemory
	}
	status, keep := http.StatusOK, client.Extend
	if s.paused() {
		status, keep = http.StatusCreated, client.Keep
	}
	if err := s.do(r.Context(), keep(lifetimeOf(in.Timeout))); err != nil {
		return err
	}
	return replyWithSandbox(r.Context(), w, s.Caller, status, s.Session)
}

func setTimeout(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var in e2bapi.Lifetime
	if err := decode(r, &in); err != nil {
		return err
	}
	if s.paused() {
		return failure(http.StatusNotFound, "the sandbox %s is paused; connect to it to resume it", s.Session)
	}
	return done(w, s.do(r.Context(), client.Keep(lifetimeOf(in.Timeout))))
}

func pause(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var in struct {
		Memory bool `json:"memory"`
	}
	switch err := decode(r, &in); {
	case err != nil:
		return err
	case in.Memory:
		return errMemory
	case s.paused():
		return failure(http.StatusConflict, "the sandbox %s is paused already", s.Session)
	}
	return done(w, s.do(r.Context(), client.Pause()))
}

// kill first ends the lifetime, since a destroy waits for its turn. It goes on if the caller hangs up.
func kill(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), wire.DefaultStartDeadline)
	defer cancel()
	_ = s.do(ctx, client.Keep(time.Millisecond)) // the destroy says if anything is wrong
	return done(w, ignoreMissing(s.do(ctx, client.Destroy(client.DestroyOptions{}))))
}
