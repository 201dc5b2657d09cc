package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// fetchFile reads a whole file over HTTPS, and checks its size.
const fetchFile = `
import sys, urllib.request
reply, size, buffer = urllib.request.urlopen(sys.argv[1]), int(sys.argv[2]), bytearray(1 << 20)
while got := reply.readinto(buffer):
    size -= got
sys.exit(size != 0)
`

// A mockRegistry is one TLS server on loopback, under two names: one that `registries`
// allows, which is inspected, and one that is named in full, which is tunnelled.
type mockRegistry struct {
	// config is that of a fleet that may reach it.
	config string
	port   string
}

const registryHost, namedHost = "registry.localhost", "named.localhost"

func (b *bench) startRegistry() mockRegistry {
	certificate := must(must(authority.New(authority.NewSecret())).NewCertificate([]string{registryHost, namedHost}))
	caFile := filepath.Join(b.folder(), "ca.pem")
	check(os.WriteFile(caFile, certificate.CA, 0o600))
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(certificate.Chain, certificate.Key))}}))
	origin := &http.Server{Handler: http.HandlerFunc(serveFile)}
	b.later(origin.Close)
	go func() { _ = origin.Serve(listener) }() // it ends at Close
	_, port, _ := net.SplitHostPort(listener.Addr().String())

	return mockRegistry{port: port, config: fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    local: {package_registries: {python: "https://%[3]s:%[2]s/simple"}}
    policy:
      package_install: {ecosystems: [python]}
      network_egress: allowlist
      network_allow: [registries, "%[4]s:%[2]s"]
      network_allow_private: [127.0.0.1/32]
`, caFile, port, registryHost, namedHost)}
}

// download returns the argv of a job that reads 1 GiB from one of its names.
func (r mockRegistry) download(host string) []string {
	return []string{systemPython, "-c", fetchFile, "https://" + net.JoinHostPort(host, r.port) + "/large.whl", strconv.Itoa(gibibyte)}
}

// registry compares the two ways. A build that inspects neither gives the same rate for both.
func registry(b *bench) {
	origin := b.startRegistry()
	f := b.startFleet(origin.config)
	check(f.do(doTrue, client.Options{}))

	from := func(host string) func() error { return f.step(client.Argv(origin.download(host)...)) }
	growth := watchGrowth(f.pid())
	tunnelled, inspected := timed("1 GiB from a host that is named in full", from(namedHost)), timed("1 GiB from a registry", from(registryHost))
	compare(3, tunnelled, inspected)
	fmt.Printf("  in MB/s: %.0f through the tunnel, %.0f from the registry; the worker grew by %.0f MB\n",
		tunnelled.megabytesASecond(), inspected.megabytesASecond(), growth())
	atLeast("the registry's share of the tunnel's rate", inspected.megabytesASecond()/tunnelled.megabytesASecond(), 0.5)
}

func serveFile(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(gibibyte))
	zeros := make([]byte, 1<<20)
	for range gibibyte / len(zeros) {
		if _, err := w.Write(zeros); err != nil {
			return
		}
	}
}
