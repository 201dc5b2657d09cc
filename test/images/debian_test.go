//go:build images

package images

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestDebian_InstallsServicesAndKeepsThem(t *testing.T) {
	t.Parallel()
	r, ca := startRegistry(t), testregistry.NewCA(t)
	packages := ca.Serve(t, http.FileServer(http.Dir(filepath.Join(made, "apt"))))
	sources := testimage.Files(t, testimage.File{Name: "etc/apt/sources.list", Body: "deb [trusted=yes] " + packages.URL + " ./\n"})
	debian := r.push(t, "debian", testimage.Image{
		Layers: []testimage.Layer{root(t, "debian"), sources}, Compression: "gzip",
		Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND=noninteractive"},
	})
	f := providertest.NewFleet(t, bin, r.config(t,
		fmt.Sprintf("writable_root: true, timeout: 5m, network_egress: allowlist, network_allow: [%q], network_allow_private: [127.0.0.1/32]", packages.Host),
		fmt.Sprintf("egress: {ca_file: %q}", ca.File())))
	s := f.Session(t, "default")
	as := func(user, command, stdout string) {
		t.Helper()
		f.Submit(t, "run", "--session", s.Name, "--as", user, "--", command).Want(0, stdout)
	}

	if got := s.Do(client.Command("id -un"), client.Options{Image: debian.Tagged}); string(got.Stdout) != "root\n" || got.Image != debian.Pinned {
		t.Fatalf("got %+v, want root in %s", got, debian.Pinned)
	}
	s.OK(client.Command("apt-get update --error-on=any && apt-get install -y sudo"))
	s.Want("useradd -m dev && echo 'dev ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/dev", "")
	as("dev", "id -un; echo $HOME; sudo id -un", "dev\n/home/dev\nroot\n")
	// sudo clears the environment, and apt must still find the broker.
	as("dev", "sudo apt-get install -y nginx curl >&2", "")
	s.OK(client.Command("apt-get install -y postgresql"))
	// The worker's roots outlast a new bundle, and join the distribution's.
	fetch := "env -i https_proxy=$https_proxy wget -q -O /dev/null " + packages.URL + "/Packages"
	s.Want("apt-get install -y wget >&2 && "+fetch, "")
	s.Want("apt-get install -y ca-certificates >&2 && update-ca-certificates --fresh >&2 && "+fetch, "")
	as("dev", "sudo "+fetch+" && openssl verify -no-CAfile /usr/local/share/ca-certificates/* >&2 && test $(grep -c BEGIN /etc/ssl/certs/ca-certificates.crt) -gt 100", "")
	if got := packages.Requests().URIs(); !slices.ContainsFunc(got, func(uri string) bool { return filepath.Base(uri) == "postgresql.deb" }) {
		t.Errorf("the repository was asked for %q, want postgresql.deb among them", got)
	}

	query := func() {
		t.Helper()
		as("postgres", "psql -Atc 'select sum(n) from numbers'", "42\n")
		as("dev", "curl -sS --noproxy '*' http://localhost/hello", "from nginx\n")
		s.Want("for pid in $(head -1 /run/postgresql/15-main.pid) $(grep -ls '^nginx: worker' /proc/[0-9]*/cmdline | cut -d/ -f3); do stat -c %U /proc/$pid; done | uniq",
			"postgres\nwww-data\n")
	}
	const start = "service postgresql start && service nginx start"
	s.OK(client.Command(start + " && echo from nginx > /var/www/html/hello"))
	as("postgres", "psql -qc 'create table numbers (n int); insert into numbers values (40), (2)'", "")
	query()

	f.Worker(t, "stop").WantStatus(0)
	s.Want("grep -ls '^nginx' /proc/[0-9]*/comm | wc -l", "0\n")
	s.OK(client.Command(start))
	providertest.Eventually(t, "PostgreSQL to recover", func() bool { return s.Do(client.Command("pg_isready"), client.Options{}).ExitCode == 0 })
	query()

	// None of it has reached the image.
	f.Submit(t, "run", "--session", f.Session(t, "default").Name, "--image", debian.Tagged, "--", "command -v nginx psql sudo || id -u dev || echo clean").Want(0, "clean\n")
}
