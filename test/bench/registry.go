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

// registry downloads over TLS from one server on loopback, under two names: one that `registries`
// allows, which is inspected, and one that is named in full, which is tunnelled. A build that
// inspects neither gives the same rate for both.
func registry(b *bench) {
	certificate := must(authority.NewCertificate([]string{"registry.localhost", "named.localhost"}))
	caFile := filepath.Join(b.folder(), "ca.pem")
	check(os.WriteFile(caFile, certificate.CA, 0o600))
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(certificate.Chain, certificate.Key))}}))
	origin := &http.Server{Handler: http.HandlerFunc(serveFile)}
	b.later(origin.Close)
	go func() { _ = origin.Serve(listener) }() // it ends at Close
	_, port, _ := net.SplitHostPort(listener.Addr().String())

	f := b.startFleet(fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    local: {package_registries: {python: "https://registry.localhost:%s/simple"}}
    policy:
      package_install: {ecosystems: [python]}
      network_egress: allowlist
      network_allow: [registries, "named.localhost:%[2]s"]
      network_allow_private: [127.0.0.1/32]
`, caFile, port))
	check(f.do(doTrue, client.Options{}))

	from := func(name string) func() error {
		return f.step(client.Argv(systemPython, "-c", fetchFile, "https://"+net.JoinHostPort(name, port)+"/large.whl", strconv.Itoa(gibibyte)))
	}
	growth := watchGrowth(f.pid())
	tunnelled, inspected := timed("1 GiB from a host that is named in full", from("named.localhost")), timed("1 GiB from a registry", from("registry.localhost"))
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
