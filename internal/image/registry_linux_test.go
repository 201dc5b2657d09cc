package image

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestGet_LogsIn(t *testing.T) {
	t.Parallel()
	for _, require := range []func(*testimage.Registry, string, string){(*testimage.Registry).RequireBasic, (*testimage.Registry).RequireToken} {
		registry := testimage.NewRegistry(t)
		r := Request{Reference: registry.Push(t, "one", withFiles(t, "a")).Tagged}
		require(registry, "user", "right")
		wantRefused(t, open(t, Options{}), r, wire.CodePermissionDenied, "images.auth_file")
		wantRefused(t, open(t, Options{AuthFile: testimage.AuthFile(t, "other.test", "user", "right")}), r, wire.CodePermissionDenied, "login")

		file := testimage.AuthFile(t, registry.Host, "user", "wrong")
		cache := open(t, Options{AuthFile: file})
		wantRefused(t, cache, r, wire.CodePermissionDenied, "login")
		check(t, os.WriteFile(file, fmt.Appendf(nil, `{"auths": {%q: {"auth": "c2VjcmV0"}}}`, registry.Host), 0o600))
		if _, err := cache.Get(t.Context(), r); err == nil || !strings.HasSuffix(err.Error(), ": "+errAuthFile.Error()) {
			t.Errorf("with a malformed login: error = %v, want one that does not quote it", err)
		}
		check(t, os.Rename(testimage.AuthFile(t, registry.Host, "user", "right"), file))
		wantTexts(t, cache, r, "a")
	}
}

func TestGet_AsksACredentialHelper(t *testing.T) {
	registry, dir := testimage.NewRegistry(t), t.TempDir()
	registry.RequireToken("user", "right")
	helper := "#!/bin/sh\necho '{\"Username\": \"user\", \"Secret\": \"right\"}'\n"
	check(t, os.WriteFile(filepath.Join(dir, "docker-credential-test"), []byte(helper), 0o700))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"credHelpers": {%q: "test"}}`, registry.Host), 0o600))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	cache := open(t, Options{AuthFile: filepath.Join(dir, "config.json")})
	wantTexts(t, cache, Request{Reference: registry.Push(t, "one", withFiles(t, "a")).Tagged}, "a")
}

func TestGet_AsksTheMirror(t *testing.T) {
	t.Parallel()
	origin, mirror := testimage.NewRegistry(t), testimage.NewRegistry(t)
	for _, prefix := range []string{"", "/proxy"} {
		mirror.Push(t, (prefix + "/one")[1:], withFiles(t, prefix))
		cache := open(t, Options{Mirrors: map[string]string{origin.Host: mirror.Host + prefix}})
		if got := wantTexts(t, cache, Request{Reference: origin.Host + "/one"}, prefix); !strings.HasPrefix(got.Reference, origin.Host+"/one@") {
			t.Errorf("Reference = %s, want the name that was asked for", got.Reference)
		}
	}
	if got := origin.Requests(); len(got) > 0 {
		t.Errorf("the origin was asked %q", got)
	}
}

func TestGet_RetriesAndResumes(t *testing.T) {
	t.Parallel()
	registry, text := testimage.NewRegistry(t), strings.Repeat("x", 1<<16)
	image := withFiles(t, text)
	var tries atomic.Int32
	registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !isFor(r, image.Layers[0]) || r.Header.Get("Range") != "" {
			return false
		}
		switch tries.Add(1) {
		case 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case 2:
			w.Header().Set("Content-Length", fmt.Sprint(len(image.Layers[0])))
			_, _ = w.Write(image.Layers[0][:1<<15])
		default:
			return false
		}
		return true
	})
	wantTexts(t, open(t, Options{}), Request{Reference: registry.Push(t, "one", image).Tagged}, text)
}

func TestRetryPolicy_ObeysRetryAfter(t *testing.T) {
	t.Parallel()
	const never = -1
	for _, c := range []struct {
		attempt, status int
		header          string
		want            time.Duration
	}{
		{0, 429, "7", 7 * time.Second},
		{3, 503, "60", time.Minute},
		{0, 429, "61", never},
		{0, 429, "99999999999999999999", never},
		{0, 503, time.Now().Add(time.Hour).UTC().Format(http.TimeFormat), never},
		{4, 503, "7", never},
		{0, 404, "7", never},
	} {
		got, err := retryPolicy{}.Retry(c.attempt, &http.Response{StatusCode: c.status, Header: http.Header{"Retry-After": {c.header}}}, nil)
		if got != c.want || err != nil {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestGet_ChecksWhatTheRegistrySends(t *testing.T) {
	t.Parallel()
	registry, cache, image := testimage.NewRegistry(t), open(t, Options{}), withFiles(t, "good")
	r := Request{Reference: registry.Push(t, "one", image).Pinned}
	registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if isFor(r, image.Layers[0]) {
			_, _ = w.Write(bytes.Replace(image.Layers[0], []byte("good"), []byte("evil"), 1))
		}
		return isFor(r, image.Layers[0])
	})
	wantRefused(t, cache, r, wire.CodeInvalidRequest, "blob that does not match")
	registry.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		w.Header().Set("Docker-Content-Digest", filepath.Base(request.URL.Path))
		fmt.Fprint(w, "{}")
		return true
	})
	wantRefused(t, cache, r, wire.CodeInvalidRequest, "manifest that does not match")
	wantEmpty(t, cache)
}

func TestGet_KeepsToHTTPS(t *testing.T) {
	t.Parallel()
	ca, plain, cache := testregistry.NewCA(t), testimage.NewRegistry(t), open(t, Options{})
	secure := ca.Serve(t, http.RedirectHandler("http://"+plain.Host+"/?signature=secret", http.StatusFound))
	_, port, _ := strings.Cut(secure.Host, ":")
	r := Request{Reference: "127.0.0.1:" + port + "/one"}
	wantRefused(t, cache, r, wire.CodeProviderUnavailable, "certificate")

	cache.registries.client.Client.Transport = ca.Transport(t)
	wantRefused(t, cache, r, wire.CodeProviderUnavailable, "cannot be reached: it redirects from HTTPS to plain HTTP")
	for host, want := range map[string]bool{"localhost:5000": true, "127.0.0.2": true, "[::1]:5000": true, "localhost.test": false, "128.0.0.1:5000": false} {
		if got := isLoopback(host); got != want {
			t.Errorf("isLoopback(%s) = %v, want %v", host, got, want)
		}
	}
}

func FuzzDescription(f *testing.F) {
	parts := map[string][]byte{}
	image := testimage.Image{Layers: []testimage.Layer{nil}, Env: []string{"A=b"}}
	testimage.Build(f, func(d oci.Descriptor, data []byte) { parts[d.MediaType] = data }, image, image)
	f.Add(parts[oci.MediaTypeImageIndex], parts[oci.MediaTypeImageManifest], parts[oci.MediaTypeImageConfig])
	f.Fuzz(func(t *testing.T, index, manifest, config []byte) {
		if chosen, err := choosePlatform(index); err == nil {
			check(t, chosen.Validate())
		}
		parsed, err := parseManifest(manifest)
		if err != nil {
			return
		}
		described, err := parseConfig(config, parsed.Layers)
		if err != nil {
			return
		}
		for i, blob := range described.blobs {
			check(t, blob.Digest.Validate())
			check(t, described.diffIDs[i].Validate())
		}
	})
}

func TestGet_ReadsDockersFormatFromARegistryThatNamesNoDigest(t *testing.T) {
	t.Parallel()
	registry, image := testimage.NewRegistry(t), withFiles(t, "a")
	image.Compression = "gzip"
	var manifest []byte
	testimage.Build(t, func(_ oci.Descriptor, data []byte) { manifest = data }, image)
	manifest = []byte(strings.NewReplacer(
		oci.MediaTypeImageManifest, "application/vnd.docker.distribution.manifest.v2+json",
		oci.MediaTypeImageConfig, "application/vnd.docker.container.image.v1+json",
		oci.MediaTypeImageLayerGzip, "application/vnd.docker.image.rootfs.diff.tar.gzip",
	).Replace(string(manifest)))
	list := fmt.Appendf(nil, `{"manifests": [{"digest": %q, "platform": {"os": "linux", "architecture": %q}}]}`, digest.FromBytes(manifest), runtime.GOARCH)
	registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		switch filepath.Base(r.URL.Path) {
		case "latest", digest.FromBytes(list).String():
			w.Header().Set("Content-Type", "application/vnd.docker.distribution.manifest.list.v2+json")
			_, _ = w.Write(list)
		case digest.FromBytes(manifest).String():
			w.Header().Set("Content-Type", "application/vnd.docker.distribution.manifest.v2+json")
			_, _ = w.Write(manifest)
		default:
			return false
		}
		return true
	})
	wantTexts(t, open(t, Options{}), Request{Reference: registry.Push(t, "one", image).Tagged}, "a")
}
