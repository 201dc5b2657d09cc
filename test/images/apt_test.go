//go:build images

package images

import (
	"fmt"
	"net/http"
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
	packages := ca.Serve(t, http.FileServer(http.Dir(filepath.Join(made, "apt"))))
	sources := testimage.Files(t, testimage.File{Name: "etc/apt/sources.list", Body: "deb [trusted=yes] http://" + packages.Host + " ./\n"})
	debian := r.push(t, "debian", testimage.Image{Layers: []testimage.Layer{root(t, "debian"), sources}})
	policy := fmt.Sprintf("writable_root: true, timeout: 5m, network_egress: allowlist, network_allow: [%q], network_allow_private: [127.0.0.1/32]", packages.Host)
	s := providertest.NewFleet(t, bin, r.config(t, policy, ""), "SSL_CERT_FILE="+ca.File()).Session(t, "default")

	s.Do(client.Command("true"), client.Options{Image: debian.Tagged})
	s.OK(client.Command("test ! -e /etc/ssl/certs/ca-certificates.crt && apt-get update --error-on=any && apt-get install -y sudo"))
	s.Want("useradd -m dev && sudo -u dev printenv https_proxy && su - dev -c 'printenv https_proxy'", "http://127.0.0.1:61128\nhttp://127.0.0.1:61128\n")
}
