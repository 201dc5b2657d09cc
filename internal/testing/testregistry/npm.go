package testregistry

import (
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"
)

const abbreviatedJSON = "application/vnd.npm.install-v1+json"

// NPM serves packuments, full or abbreviated as Accept asks, and each
// release's tarball at TarballPath. An audit finds nothing.
func (ca *CA) NPM(t testing.TB, releases ...Release) *Server {
	t.Helper()
	registry := npmRegistry{packages: map[string][]Release{}, tarballs: site{}, published: map[string]string{}}
	for _, r := range releases {
		registry.packages["/"+r.Name] = append(registry.packages["/"+r.Name], r)
		registry.published[r.banner()] = r.published()
		registry.tarballs[r.TarballPath()] = r.tarball(t)
	}
	return ca.serve(t, "npm", "/", registry)
}

// TarballPath is the path of its tarball on an npm registry.
func (r Release) TarballPath() string {
	return fmt.Sprintf("/%s/-/%s-%s.tgz", r.Name, path.Base(r.Name), r.Version)
}

func (r Release) tarball(t testing.TB) []byte {
	t.Helper()
	return tree{
		"package/package.json": string(encode(r.manifest())),
		"package/index.js":     fmt.Sprintf("#!/usr/bin/env node\nconsole.log(%q);\n", r.banner()),
	}.tarball(t)
}

func integrity(tarball []byte) string {
	digest := sha512.Sum512(tarball)
	return "sha512-" + base64.StdEncoding.EncodeToString(digest[:])
}

func (r Release) manifest() object {
	manifest := object{"name": r.Name, "version": r.Version, "dependencies": r.dependencies()}
	if r.Program != "" {
		manifest["bin"] = object{r.Program: "index.js"}
	}
	if r.InstallScript != "" {
		manifest["scripts"], manifest["hasInstallScript"] = object{"postinstall": r.InstallScript}, true
	}
	return manifest
}

type npmRegistry struct {
	packages  map[string][]Release // by URL path
	published map[string]string    // by banner
	tarballs  site
}

func (n npmRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/-/npm/v1/security/advisories/bulk" {
		send(w, r, "application/json", []byte("{}"))
		return
	}
	releases := n.packages[r.URL.Path]
	if releases == nil {
		n.tarballs.ServeHTTP(w, r)
		return
	}
	versions, times := object{}, object{}
	for _, release := range releases {
		manifest := release.manifest()
		manifest["dist"] = object{
			"tarball":   "https://" + r.Host + release.TarballPath(),
			"integrity": integrity(n.tarballs[release.TarballPath()]),
		}
		versions[release.Version] = manifest
		if !release.Undated {
			times[release.Version] = n.published[release.banner()]
		}
	}
	latest := releases[len(releases)-1]
	packument := object{"name": latest.Name, "dist-tags": object{"latest": latest.Version}, "versions": versions}
	if strings.Contains(r.Header.Get("Accept"), abbreviatedJSON) {
		sendIndex(w, r, abbreviatedJSON, encode(packument))
		return
	}
	times["created"], times["modified"] = n.published[releases[0].banner()], n.published[latest.banner()]
	packument["time"] = times
	sendIndex(w, r, "application/json", encode(packument))
}
