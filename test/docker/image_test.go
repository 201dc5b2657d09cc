//go:build docker

package docker

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/sandyard-project/sandyard/internal/testing/testengine"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// newRegistry has the engine forget its images when the test ends.
func newRegistry(t *testing.T) *testimage.Registry {
	registry := testimage.NewRegistry(t)
	t.Cleanup(func() {
		all, err := engine.ImageList(context.Background(), image.ListOptions{})
		check(t, err)
		for _, one := range all {
			if len(one.RepoDigests) > 0 && strings.HasPrefix(one.RepoDigests[0], registry.Host+"/") {
				_, err := engine.ImageRemove(context.Background(), one.ID, image.RemoveOptions{Force: true})
				check(t, err)
			}
		}
	})
	return registry
}

// The profile's own image is the default, which the engine lacks, and `docker login` has the login throughout.
func TestSessionImages(t *testing.T) {
	t.Parallel()
	registry := newRegistry(t)
	testengine.Images(t, testengine.Engine{
		Registry: registry,
		Fleet: func(t *testing.T, policy string, loggedIn bool) *providertest.Fleet {
			text := config("policy: "+policy, "")
			if loggedIn {
				text += fmt.Sprintf("images: {auth_file: %q}\n", testimage.AuthFile(t, registry.Host, testengine.User, testengine.Password))
			}
			return providertest.NewFleet(t, bin, text, loggedInTo(t, registry.Host))
		},
		RemoveCompute: func(t *testing.T, s *providertest.Session) {
			check(t, engine.ContainerRemove(t.Context(), containerOf(t, s).ID, container.RemoveOptions{Force: true}))
		},
	})
}

// A remote engine's volume is measured from a container.
func TestSessionImageComesFromItsMirrorAndIsHeldToTheDiskLimit(t *testing.T) {
	t.Parallel()
	mirror := newRegistry(t)
	ref := mirror.Push(t, "copies/tasks/one:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t, "head", "sleep")}, Env: []string{"GODEBUG=inittrace=1"}})
	const registry = "127.0.0.1:1" // where nothing listens
	text := config(fmt.Sprintf(`policy: {images: ["%s/tasks/*"], disk_mb: 1}`, registry), fmt.Sprintf("host: %q", startRelay(t).host)) +
		fmt.Sprintf("images: {mirrors: {%q: %q}}\n", registry, mirror.Host+"/copies")
	s := providertest.NewFleet(t, bin, text).Session(t, "default")
	r := s.Do(client.Command("head -c 3000000 /dev/zero > large; sleep 60"), client.Options{Image: registry + "/tasks/one:v1"})
	if want := strings.Replace(ref.Pinned, mirror.Host+"/copies", registry, 1); r.Image != want || !strings.Contains(fmt.Sprint(r.Err(), r.Notices), "disk") {
		t.Errorf("got %s with %v and %v in %q, want an end at the disk limit in %s", r.Status, r.Err(), r.Notices, r.Image, want)
	}
}
