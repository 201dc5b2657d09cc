// Package testengine checks what Docker and Kubernetes have in common as providers.
package testengine

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The login that Images makes its registry require.
const (
	User     = "ada"
	Password = "secret"
)

// An Engine is what Images needs of a provider.
type Engine struct {
	// Registry is one that the engine can reach.
	Registry *testimage.Registry
	// Fleet returns a new fleet, whose profile "default" has this policy, with or without the login.
	Fleet func(t *testing.T, policy string, loggedIn bool) *providertest.Fleet
	// RemoveCompute removes a session's container or pod.
	RemoveCompute func(*testing.T, *providertest.Session)
}

// Images checks sessions that name their own image.
func Images(t *testing.T, e Engine) {
	t.Helper()
	e.Registry.RequireBasic(User, Password)
	policy := fmt.Sprintf(`{images: ["%s/tasks/*"], network_egress: allow}`, e.Registry.Host)
	fleet, cat := e.Fleet(t, policy, true), testimage.Programs(t, "cat", "printenv")
	// Neither has a shell.
	imageOf := func(version string) testimage.Image {
		files := testimage.Files(t, testimage.File{Name: "srv/version", Body: version}, testimage.File{Name: "unique", Body: rand.Text()})
		return testimage.Image{Layers: []testimage.Layer{cat, files}, User: "root", WorkingDir: "/srv", Env: []string{"PATH=/usr/bin", "TASK=" + version}}
	}

	t.Run("ApplyAndStayPinned", func(t *testing.T) {
		t.Parallel()
		ref, s := e.Registry.Push(t, "tasks/one:v1", imageOf("first")), fleet.Session(t, "default")
		want(t, s.Do(client.Argv("cat", "version"), client.Options{Image: ref.Tagged}), "first", ref.Pinned)
		want(t, s.Do(client.Argv("printenv", "TASK", "HOME"), client.Options{}), "first\n/home/agent\n", ref.Pinned)
		s.OK(client.WriteFile("/workspace/kept", []byte("kept"), 0o644))
		want(t, s.Do(client.ReadFile("version"), client.Options{}), "first", ref.Pinned)
		if r := s.Do(client.Code("python", "print(1)"), client.Options{}); wire.CodeOf(r.Err()) != wire.CodeCapabilityUnsupported {
			t.Errorf("code in an image with no Python gave %s with %v, want capability_unsupported", r.Status, r.Err())
		}

		e.Registry.Push(t, "tasks/one:v1", imageOf("second"))
		fleet.KillWorker(t)
		r := s.Do(client.Argv("cat", "version"), client.Options{Image: ref.Tagged})
		want(t, r, "first", ref.Pinned)
		if len(r.Notices) > 0 {
			t.Errorf("a new worker gave the notices %v, want it to keep the running sandbox", r.Notices)
		}
		e.RemoveCompute(t, s)
		want(t, s.Do(client.Argv("cat", "version", "/workspace/kept"), client.Options{}), "firstkept", ref.Pinned)
	})

	t.Run("CachedOneNeedsTheLogin", func(t *testing.T) {
		t.Parallel()
		ref, owner := e.Registry.Push(t, "tasks/private:v1", imageOf("private")), e.Fleet(t, policy, true)
		want(t, owner.Session(t, "default").Do(client.Argv("cat", "version"), client.Options{Image: ref.Tagged}), "private", ref.Pinned)
		stranger := e.Fleet(t, policy, false)
		for _, name := range []string{ref.Tagged, ref.Pinned} {
			wantRefusal(t, stranger.Session(t, "default").Do(client.Argv("cat", "version"), client.Options{Image: name}), wire.CodePermissionDenied, "refused the login")
		}
	})

	t.Run("CopyKeepsItsOwnName", func(t *testing.T) {
		t.Parallel()
		same, fleet := imageOf("same"), e.Fleet(t, policy, true)
		for _, name := range []string{"tasks/a:v1", "tasks/b:v1"} {
			ref := e.Registry.Push(t, name, same)
			want(t, fleet.Session(t, "default").Do(client.Argv("cat", "version"), client.Options{Image: ref.Tagged}), "same", ref.Pinned)
		}
	})

	t.Run("ClosedWorkingDirectory", func(t *testing.T) {
		t.Parallel()
		closed := testimage.Files(t, testimage.File{Name: "root/", Mode: 0o700})
		ref := e.Registry.Push(t, "tasks/closed:v1", testimage.Image{Layers: []testimage.Layer{cat, closed}, WorkingDir: "/root"})
		s := e.Fleet(t, policy, true).Session(t, "default")
		want(t, s.Do(client.WriteFile("/workspace/f", []byte("here"), 0o644), client.Options{Image: ref.Pinned}), "", ref.Pinned)
		want(t, s.Do(client.Argv("cat", "f"), client.Options{}), "here", ref.Pinned)
	})

	refused := func(name, image string, code wire.Code, words string) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantRefusal(t, e.Fleet(t, policy, true).Session(t, "default").Do(client.Argv("cat"), client.Options{Image: image}), code, words)
		})
	}
	foreign := testimage.Image{Layers: []testimage.Layer{cat}, Platform: "linux/s390x"}
	refused("Missing", e.Registry.Host+"/tasks/unauthorized:v1", wire.CodeNotFound, "not found in its registry") // the name is no verdict
	refused("OtherProcessor", e.Registry.Push(t, "tasks/foreign:v1", foreign, foreign).Tagged, wire.CodeCapabilityUnsupported, "not built for")
}

func want(t *testing.T, r *client.Result, stdout, image string) {
	t.Helper()
	if r.Err() != nil || string(r.Stdout) != stdout || r.Image != image {
		t.Fatalf("got %s with %v, stdout %q and stderr %q in the image %q, want %q in %s", r.Status, r.Err(), r.Stdout, r.Stderr, r.Image, stdout, image)
	}
}

func wantRefusal(t *testing.T, r *client.Result, code wire.Code, words string) {
	t.Helper()
	if r.Status != wire.StatusRefused || wire.CodeOf(r.Err()) != code || !strings.Contains(r.Error.Message, words) {
		t.Errorf("got %s with %v, want the refusal %s with %q", r.Status, r.Err(), code, words)
	}
}
