package testregistry

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// It has no uplinks, so it asks no other registry.
const verdaccioProgram = `
const [folder, socket, storage] = process.argv.slice(1);
require(folder).runServer({
  storage, self_path: storage, configPath: storage, uplinks: {}, web: {enable: false},
  packages: {"**": {access: "$all"}}, log: {type: "stdout", level: "fatal"},
}).then((server) => server.listen(socket, () => console.log("ready")));
`

// Verdaccio runs that real npm registry, from its package's folder, with releases in its storage.
// They are not published to it, since it would date them today.
func (ca *CA) Verdaccio(t testing.TB, folder string, releases ...Release) *Server {
	t.Helper()
	storage := t.TempDir()
	packages := map[string][]Release{}
	for _, r := range releases {
		packages[r.Name] = append(packages[r.Name], r)
	}
	for name, releases := range packages {
		store(t, filepath.Join(storage, name), releases)
	}

	socket := filepath.Join(storage, "socket")
	node := exec.CommandContext(t.Context(), "node", "-e", verdaccioProgram, folder, socket, storage)
	node.Stderr = t.Output()
	stdout, err := node.StdoutPipe()
	check(t, err)
	check(t, node.Start())
	t.Cleanup(func() { _ = node.Wait() })
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		t.Fatalf("Verdaccio said %q, %v", line, err)
	}
	return ca.serve(t, "verdaccio", "/", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "verdaccio"
			r.SetXForwarded()
		},
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}},
	})
}

// store writes the releases of one package as Verdaccio keeps them.
func store(t testing.TB, dir string, releases []Release) {
	t.Helper()
	check(t, os.MkdirAll(dir, 0o700))
	versions, times := object{}, object{}
	for _, r := range releases {
		tarball, manifest := r.tarball(t), r.manifest()
		check(t, os.WriteFile(filepath.Join(dir, filepath.Base(r.TarballPath())), tarball, 0o600))
		manifest["dist"] = object{"tarball": "http://localhost" + r.TarballPath(), "integrity": integrity(tarball)}
		versions[r.Version], times[r.Version], times["modified"] = manifest, r.published(), r.published()
	}
	latest := releases[len(releases)-1]
	packument := object{"name": latest.Name, "dist-tags": object{"latest": latest.Version}, "versions": versions, "time": times}
	check(t, os.WriteFile(filepath.Join(dir, "package.json"), encode(packument), 0o600))
}
