//go:build docker

package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/image"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// startRegistry serves one image to the user "ada", and holds its layer back
// until release is closed. The image's only program is a copy of submit.
func startRegistry(t *testing.T, release <-chan struct{}) (host string) {
	program, err := os.ReadFile(filepath.Join(bin, "submit"))
	check(t, err)
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for name, content := range map[string][]byte{"opt/tools/its-own": program, "unique": []byte(rand.Text())} {
		check(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err = w.Write(content)
		check(t, err)
	}
	check(t, w.Close())

	digest := func(b []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(b)) }
	settings := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","rootfs":{"type":"layers","diff_ids":[%q]},
		"config":{"User":"root","Entrypoint":["/nope"],"Cmd":["x"],"Env":["PATH=/opt/tools"],"Volumes":{"/data":{}}}}`, runtime.GOARCH, digest(layer.Bytes()))
	const manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,
		"config":{"mediaType":"application/vnd.docker.container.image.v1+json","size":%d,"digest":%q},
		"layers":[{"mediaType":"application/vnd.docker.image.rootfs.diff.tar.gzip","size":%d,"digest":%q}]}`,
		manifestType, len(settings), digest(settings), layer.Len(), digest(layer.Bytes()))

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ada" || password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		switch path.Base(r.URL.Path) {
		case "v2":
		case "1", digest(manifest):
			w.Header().Set("Content-Type", manifestType)
			_, _ = w.Write(manifest)
		case digest(settings):
			_, _ = w.Write(settings)
		case digest(layer.Bytes()):
			select {
			case <-release:
				_, _ = w.Write(layer.Bytes())
			case <-r.Context().Done():
			}
		default:
			http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://")
}

func loggedInTo(t *testing.T, registry string) (env string) {
	dir := t.TempDir()
	auth := base64.StdEncoding.EncodeToString([]byte("ada:secret"))
	check(t, statedir.Write(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, registry, auth)))
	return "DOCKER_CONFIG=" + dir
}

func TestMissingImageIsPulledWithProgressAndRunsUnchanged(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	registry := startRegistry(t, release)
	name := registry + "/tool:1"
	t.Cleanup(func() {
		_, err := engine.ImageRemove(context.Background(), name, image.RemoveOptions{PruneChildren: true})
		check(t, err)
	})
	s := newSession(t, "", fmt.Sprintf("image: %q", name), loggedInTo(t, registry))

	submit := s.Fleet.Command("submit", "run", "--session", s.Name, "--", "its-own", "--help")
	said, stderr, err := os.Pipe()
	check(t, err)
	defer said.Close()
	var stdout bytes.Buffer
	submit.Stdout, submit.Stderr = &stdout, stderr
	check(t, submit.Start())
	stderr.Close()
	awaitLine(t, said, "pulling the image "+name)
	close(release)
	awaitLine(t, said, "pulled the image "+name)
	if err := submit.Wait(); err != nil || !strings.Contains(stdout.String(), "Usage") {
		t.Errorf("the program on the image's own PATH ended with %v and printed %q", err, &stdout)
	}
	if options := containerOf(t, s).HostConfig.Tmpfs["/data"]; !strings.HasPrefix(options, "ro") {
		t.Errorf("the image's own volume is mounted %q, want it covered read-only", options)
	}
}

func awaitLine(t *testing.T, from *os.File, want string) {
	t.Helper()
	check(t, from.SetReadDeadline(time.Now().Add(providertest.Patience)))
	var seen []byte
	for !bytes.Contains(seen, []byte(want)) {
		var b [1]byte
		if _, err := from.Read(b[:]); err != nil {
			t.Fatalf("waiting for %q: %v, after %q", want, err, seen)
		}
		seen = append(seen, b[0])
	}
}

func TestImageThatCannotBePulledSaysWhy(t *testing.T) {
	t.Parallel()
	registry := startRegistry(t, nil)
	s := newSession(t, "", fmt.Sprintf("image: %q", registry+"/tool:2"), loggedInTo(t, registry))
	wantError(t, s.Do(client.Command("true"), client.Options{}), wire.StatusRefused, wire.CodeProviderUnavailable, "manifest unknown")
}
