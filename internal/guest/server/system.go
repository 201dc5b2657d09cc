package server

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

const settingsHeading = "# Sandyard writes this file whenever a worker connects.\n"

// configureSystem tells of the proxy in a writable root's own files, since sudo and su clear the environment.
// sudo is given the values, and not told to keep a caller's, with which one user could steer another's programs.
func (o *Options) configureSystem(e *stream.Egress) {
	envFile, env := e.Path("proxy.env"), settingsHeading
	for _, entry := range e.Env {
		env += "export " + entry + "\n"
	}
	o.writeFile(envFile, env, 0o444, true)
	o.writeFile("/etc/sudoers.d/sandyard", settingsHeading+"Defaults env_file="+envFile+"\n", 0o440, true)
	o.writeFile("/etc/profile.d/sandyard.sh", settingsHeading+fmt.Sprintf("[ ! -r %s ] || . %[1]s\n", envFile), 0o644, true)
	if isFolder("/etc/apt") {
		o.configureApt(e)
	}
}

func (o *Options) configureApt(e *stream.Egress) {
	const proxy = "http://" + stream.ProxyAddress
	settings := settingsHeading + fmt.Sprintf("Acquire::http::Proxy %q;\nAcquire::https::Proxy %[1]q;\n", proxy)
	for _, host := range []string{"localhost", "127.0.0.1"} { // plain HTTP stays inside, and the proxy sorts out HTTPS
		settings += fmt.Sprintf("Acquire::http::Proxy::%s \"DIRECT\";\nAcquire::https::Proxy::%[1]s %q;\n", host, proxy)
	}
	// Stock images have no roots, and need some in order to fetch the package that has them.
	bundle, lacksRoots := e.Path(stream.BundleFile), len(e.PublicRoots) > 0 && o.publicRoots(nil) == nil
	if lacksRoots && len(e.Roots) == 0 {
		o.writeFile(bundle, string(e.PublicRoots), 0o444, true)
	}
	if lacksRoots || len(e.Roots) > 0 {
		settings += fmt.Sprintf("Acquire::https::CAInfo %q;\n", bundle)
	}
	o.writeFile("/etc/apt/apt.conf.d/00sandyard", settings, 0o644, true)
}

func isFromApt(request *http.Request) bool {
	return request.Method == http.MethodGet && strings.HasPrefix(request.UserAgent(), "Debian APT")
}

// redirectToHTTPS answers each request of a connection with its own URL under https.
// Stock images name their sources with http, and a profile seldom allows port 80.
func redirectToHTTPS(first *plainRequest, out io.Writer) {
	limited := &io.LimitedReader{R: first.rest}
	requests := bufio.NewReader(limited)
	for request, err := first.Request, error(nil); err == nil; request, err = http.ReadRequest(requests) {
		to := request.URL
		to.Scheme, to.Host = "https", strings.TrimSuffix(to.Host, ":80")
		if _, err := fmt.Fprintf(out, "HTTP/1.1 307 Temporary Redirect\r\nLocation: %s\r\nContent-Length: 0\r\n\r\n", to); err != nil {
			return
		}
		limited.N = maxHeadBytes
	}
}
