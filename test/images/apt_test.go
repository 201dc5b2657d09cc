//go:build images

package images

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// A stock image names its sources with http, and has no certificates. Here the test's authority is the worker's one public root.
func TestDebian_AptWorksAsAStockImageHasIt(t *testing.T) {
	t.Parallel()
	r, ca := startRegistry(t), testregistry.NewCA(t)
	const mirror = "mirror.localhost"
	serveOnHTTPSPort(t, ca.Certificate(t, mirror), http.FileServer(http.Dir(filepath.Join(made, "apt"))))
	sources := testimage.Files(t, testimage.File{Name: "etc/apt/sources.list", Body: "deb [trusted=yes] http://" + mirror + " ./\n"})
	debian := r.push(t, "debian", testimage.Image{Layers: []testimage.Layer{root(t, "debian"), sources}})
	policy := fmt.Sprintf("writable_root: true, timeout: 5m, network_egress: allowlist, network_allow: [%q], network_allow_private: [127.0.0.1/32]", mirror)
	f := providertest.NewFleet(t, bin, r.config(t, policy, ""), "SSL_CERT_FILE="+ca.File())
	s := f.Session(t, "default")

	s.Do(client.Command("true"), client.Options{Image: debian.Tagged})
	s.OK(client.Command("test ! -e /etc/ssl/certs/ca-certificates.crt && apt-get update --error-on=any && apt-get install -y sudo"))
	s.Want("useradd -m dev && sudo -u dev printenv https_proxy && su - dev -c 'printenv https_proxy'", "http://127.0.0.1:61128\nhttp://127.0.0.1:61128\n")

	t.Run("InABuild", func(t *testing.T) { testBuild(t, f, debian.Tagged) }) // here, since the image takes seconds to push and pull
}

// serveOnHTTPSPort is for a source with no port. One that names an allowed port is fetched as it says, over plain HTTP.
func serveOnHTTPSPort(t *testing.T, certificate tls.Certificate, handler http.Handler) {
	listener, err := net.Listen("tcp", "127.0.0.1:443")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}, TLS: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	server.StartTLS()
	t.Cleanup(server.Close)
}
