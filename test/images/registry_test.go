//go:build images

// Package images runs real images from a real registry in local sandboxes. `make test-images` runs it.
package images

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/bcrypt"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

const user, password = "worker", "right"

var (
	bin = os.Getenv("SANDYARD_TEST_BIN")
	// made is the folder that the script "with" fills.
	made  = os.Getenv("SANDYARD_TEST_IMAGES")
	check = testfleet.Check
)

func TestMain(m *testing.M) {
	if bin == "" || made == "" {
		fmt.Fprintln(os.Stderr, "run these tests with `make test-images`")
		os.Exit(1)
	}
	m.Run()
}

// A registry is the reference implementation, on loopback. It wants a login.
type registry struct{ host string }

func startRegistry(t *testing.T) registry {
	t.Helper()
	dir := t.TempDir()
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%s:%s\n", user, hash), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(`
version: 0.1
http: {addr: "127.0.0.1:0"}
storage: {filesystem: {rootdirectory: `+dir+`}}
auth: {htpasswd: {realm: test, path: users}}
`), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	check(t, err)
	defer log.Close()
	cmd := exec.Command(filepath.Join(made, "bin/docker-registry"), "serve", "config.yaml")
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	providertest.Start(t, cmd)

	listening := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)"`)
	var found [][]byte
	providertest.Eventually(t, "the registry to listen", func() bool {
		said, _ := os.ReadFile(log.Name())
		found = listening.FindSubmatch(said)
		return found != nil
	})
	return registry{host: string(found[1])}
}

// push stores images under a name and the tag latest.
func (r registry) push(t *testing.T, name string, images ...testimage.Image) testimage.Ref {
	t.Helper()
	name = r.host + "/" + name
	repository, err := remote.NewRepository(name)
	check(t, err)
	repository.PlainHTTP = true
	repository.Client = &auth.Client{Credential: auth.StaticCredential(r.host, auth.Credential{Username: user, Password: password})}
	top := testimage.Build(t, func(part oci.Descriptor, data []byte) {
		check(t, repository.Push(t.Context(), part, bytes.NewReader(data)))
	}, images...)
	check(t, repository.Tag(t.Context(), top, "latest"))
	return testimage.Ref{Tagged: name + ":latest", Pinned: name + "@" + top.Digest.String()}
}

// config returns a configuration that may use all the registry's images, with more keys of the policy and more lines.
func (r registry) config(t *testing.T, policy, more string) string {
	return fmt.Sprintf("images: {auth_file: %q}\nprofiles: {default: {policy: {images: [%q], %s}}}\n%s",
		testimage.AuthFile(t, r.host, user, password), r.host+"/*", policy, more)
}

// root returns one of the root file systems that the script made.
func root(t *testing.T, name string) testimage.Layer {
	t.Helper()
	layer, err := os.ReadFile(filepath.Join(made, name+".tar"))
	check(t, err)
	return layer
}
