package local

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"

	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

// An authority is a CA, and a certificate that it has signed.
type authority struct{ root, leaf string }

func newAuthority(t testing.TB) authority {
	ca := testregistry.NewCA(t)
	return authority{string(ca.PEM()), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate(t).Certificate[0]}))}
}

func (a authority) egress() *providers.Egress {
	return &providers.Egress{Open: true, Roots: []byte(a.root), Serve: func(_ context.Context, conn net.Conn) { conn.Close() }}
}

func (a authority) der() []byte { return trust.Parse([]byte(a.root))[0] }

func (a authority) keyStore(t *testing.T) string {
	store, written := keystore.New(), new(strings.Builder)
	must(t, store.SetTrustedCertificateEntry("own", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: a.der()}}))
	must(t, store.Store(written, []byte("changeit")))
	return written.String()
}

// wantVerified asks OpenSSL, with no variable to tell it of any root.
func wantVerified(box hosttest.Box, options string, a authority, want bool) {
	box.Want(fmt.Sprintf("echo '%s' | env -i /usr/bin/openssl verify %s >/dev/null 2>&1 && echo true || echo false", a.leaf, options), fmt.Sprintln(want))
}

func wantInKeyStore(t *testing.T, box hosttest.Box, path string, want ...authority) {
	t.Helper()
	content, store := []byte(box.OK(hosttest.Command("cat "+path))), keystore.New()
	must(t, store.Load(bytes.NewReader(content), []byte("changeit")))
	if len(store.Aliases()) != len(want) || slices.ContainsFunc(want, func(a authority) bool { return !bytes.Contains(content, a.der()) }) {
		t.Errorf("%s holds %q, which are not the %d roots that it should", path, store.Aliases(), len(want))
	}
}

func TestTrust_TheHostsStoreGetsEachWorkersRoots(t *testing.T) {
	t.Parallel()
	hosts, err := os.ReadFile(trust.DefaultBundle)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	first, second, p := newAuthority(t), newAuthority(t), hosttest.Provider(t, New, hosttest.Settings(t))
	box := hosttest.Open(t, p, providers.Ref{Egress: first.egress()})
	box.Require("openssl")
	wantVerified(box, "", first, true)
	box.Want("test -w "+trust.DefaultBundle+" || echo read-only", "read-only\n")
	box.Want("rm -r /tmp/.sandyard $SSL_CERT_FILE", "")
	wantVerified(box, "-no-CApath -CAfile /tmp/.sandyard/ca.pem", first, true)

	box = hosttest.Open(t, p, providers.Ref{Handle: box.Info().Handle, Generation: 1, Egress: second.egress()})
	wantVerified(box, "", first, false)
	wantVerified(box, "", second, true)
	if !strings.HasSuffix(box.OK(hosttest.Command("cat "+trust.DefaultBundle)), string(hosts)) {
		t.Error("the sandbox's bundle lacks the host's roots")
	}
	if after, _ := os.ReadFile(trust.DefaultBundle); !bytes.Equal(after, hosts) {
		t.Error("the host's bundle has changed")
	}
}

func openImage(t *testing.T, settings providers.Settings, e *providers.Egress, env []string, files ...file) (providers.Provider, hosttest.Box) {
	ref := testimage.NewRegistry(t).Push(t, "task:v1", testimage.Image{Env: env, Layers: []testimage.Layer{testimage.Shell(t, "openssl"), testimage.Files(t, files...)}})
	p := hosttest.Provider(t, New, settings)
	return p, hosttest.Open(t, p, providers.Ref{Image: ref.Tagged, Egress: e})
}

func TestImage_StoresGetEachWorkersRoots(t *testing.T) {
	inBothRoots(t, func(t *testing.T, settings providers.Settings) {
		own, first, second := newAuthority(t), newAuthority(t), newAuthority(t)
		const redHat = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
		keyStores := []string{"/etc/ssl/certs/java/cacerts", "/opt/java/openjdk/lib/security/cacerts", "/srv/runtime/jre/lib/security/cacerts"}
		files := []file{
			{Name: trust.DefaultBundle[1:], Body: own.root},
			{Name: "usr/lib/ssl/"}, // with no cert.pem, as before Debian 12
			{Name: "etc/ssl/cert.pem", Link: "certs/ca-certificates.crt"},
			{Name: redHat[1:], Body: own.root, Mode: 0o444},
			{Name: "etc/pki/tls/certs/ca-bundle.crt", Link: redHat},
			{Name: "etc/pki/ca-trust/source/anchors/own.crt", Body: own.root},
		}
		for _, path := range keyStores {
			files = append(files, file{Name: path[1:], Body: own.keyStore(t)})
		}
		p, box := openImage(t, settings, first.egress(), []string{"JAVA_HOME=/srv/runtime"}, files...)
		wantOnly := func(present, absent authority) {
			for _, options := range []string{"", "-CAfile /etc/ssl/cert.pem", "-CAfile /etc/pki/tls/certs/ca-bundle.crt"} {
				wantVerified(box, options, own, true)
				wantVerified(box, options, present, true)
				wantVerified(box, options, absent, false)
			}
			box.Want("cat /etc/pki/ca-trust/source/anchors/*", own.root+string(trust.Root(present.der()).PEM()))
			box.Want(`grep -v -e "^#" -e "^$" $SSL_CERT_FILE`, present.root+own.root)
			for _, path := range keyStores {
				wantInKeyStore(t, box, path, own, present)
			}
		}
		wantOnly(first, second)
		box = hosttest.Open(t, p, providers.Ref{Handle: box.Info().Handle, Generation: 1, Egress: second.egress()})
		wantOnly(second, first)

		box = hosttest.Open(t, p, providers.Ref{Handle: box.Info().Handle, Generation: 2, Egress: authority{}.egress()})
		box.Want("cat "+trust.DefaultBundle+" /etc/pki/ca-trust/source/anchors/*", own.root+own.root)
		wantInKeyStore(t, box, keyStores[0], own)
	})
}

func TestImage_WithNoStoreGetsOneWithThePublicRoots(t *testing.T) {
	inBothRoots(t, func(t *testing.T, settings providers.Settings) {
		public, workers := newAuthority(t), newAuthority(t)
		e := workers.egress()
		e.PublicRoots = []byte(public.root)
		_, box := openImage(t, settings, e, nil)
		wantVerified(box, "-CAfile "+trust.DefaultBundle, public, true)
		wantVerified(box, "-CAfile "+trust.DefaultBundle, workers, true)
	})
}

func TestWritableRoot_ANewRuntimeGetsTheRootsAndItsLinksSteerNothing(t *testing.T) {
	t.Parallel()
	own, workers := newAuthority(t), newAuthority(t)
	_, box := openImage(t, imageSettings(t, true), workers.egress(), nil,
		file{Name: "srv/clients.jks", Body: own.keyStore(t)}, file{Name: "root/cacerts", Body: own.keyStore(t), Mode: 0o600})
	box.Want(`mkdir -p /opt/jdk-{new,other,private}/lib/security && cd /opt
		cp /srv/clients.jks jdk-new/lib/security/cacerts && chown -R app jdk-*
		ln -s /srv/clients.jks jdk-other/lib/security/cacerts && ln -s /root/cacerts jdk-private/lib/security/cacerts`, "")
	wantInKeyStore(t, box, "/opt/jdk-new/lib/security/cacerts", own, workers)
	box.Want("stat -c '%U %a' /opt/jdk-new/lib/security/cacerts", "app 644\n")
	wantInKeyStore(t, box, "/srv/clients.jks", own)
	wantInKeyStore(t, box, "/root/cacerts", own)
}
