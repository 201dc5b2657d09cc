//go:build docker

package docker

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// startGreeter says hello to each connection, and returns its port.
func startGreeter(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello\n")
			conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// networked has a profile that may reach the greeter, on a worker that has a root for sandboxes to trust.
func networked(ca *testregistry.CA, port int, policy, keys string) string {
	return fmt.Sprintf("egress: {ca_file: %q}\n", ca.File()) + config(fmt.Sprintf(
		`policy: {network_egress: allowlist, network_allow: ["db.localhost:%d"], network_allow_private: [127.0.0.1/32], %s}`, port, policy), keys)
}

func greet(host string, port int) string {
	return fmt.Sprintf("bash -c 'cat < /dev/tcp/%s/%d' 2>/dev/null || echo failed", host, port)
}

// verify asks OpenSSL whether it trusts a CA, with no variable to tell it of any root.
func verify(t *testing.T, ca *testregistry.CA) string {
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate(t).Certificate[0]})
	return fmt.Sprintf("echo '%s' | env -i /usr/bin/openssl verify >/dev/null 2>&1 && echo trusted || echo untrusted", leaf)
}

func derOf(ca *testregistry.CA) []byte {
	block, _ := pem.Decode(ca.PEM())
	return block.Bytes
}

func TestEgress_InASessionsImage(t *testing.T) {
	t.Parallel()
	const cacerts = "/srv/runtime/lib/security/cacerts"
	for name, policy := range map[string]string{"ReadOnly": "", "WritableRoot": ", writable_root: true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own, first, second := testregistry.NewCA(t), testregistry.NewCA(t), testregistry.NewCA(t)
			store, stored := keystore.New(), new(strings.Builder)
			check(t, store.SetTrustedCertificateEntry("own", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: derOf(own)}}))
			check(t, store.Store(stored, []byte("changeit")))
			image := ownImage(t, testimage.Shell(t, "bash", "openssl"), testimage.Files(t,
				testimage.File{Name: "etc/ssl/certs/ca-certificates.crt", Body: string(own.PEM())},
				testimage.File{Name: "usr/lib/ssl/"}, // with no cert.pem, as before Debian 12
				testimage.File{Name: cacerts[1:], Body: stored.String()},
				testimage.File{Name: "srv/runtime/lib/security/beside", Body: "kept\n"}))
			image.Env = append(image.Env, "JAVA_HOME=/srv/runtime")
			registry, port := newRootRegistry(t), startGreeter(t)
			ref := registry.Push(t, "task:v1", image)
			policy := fmt.Sprintf(`images: ["%s/*"]%s`, registry.Host, policy)
			s := providertest.NewFleet(t, bin, networked(first, port, policy, "")).Session(t, "default")

			r := s.Do(client.Command(greet("other.localhost", port)), client.Options{Image: ref.Tagged})
			wantNotice(t, r, wire.NoticeEgressDenied)
			wantOnly := func(present, absent *testregistry.CA) {
				s.Want(greet("db.localhost", port)+`; echo "[$NODE_OPTIONS]"; cat $JAVA_HOME/lib/security/beside`, "hello\n[]\nkept\n")
				s.Want(strings.Join([]string{verify(t, own), verify(t, present), verify(t, absent)}, "\n"), "trusted\ntrusted\nuntrusted\n")
				content := []byte(s.OK(client.Command("cat " + cacerts)))
				check(t, keystore.New().Load(bytes.NewReader(content), []byte("changeit")))
				if !bytes.Contains(content, derOf(own)) || !bytes.Contains(content, derOf(present)) || bytes.Contains(content, derOf(absent)) {
					t.Error("Java's store does not have just the image's root and this worker's")
				}
			}
			wantOnly(first, second)

			before := containerOf(t, s).State.StartedAt
			s.Fleet.Configure(t, networked(second, port, policy, ""))
			s.Fleet.KillWorker(t) // the next one reads that
			wantOnly(second, first)
			if containerOf(t, s).State.StartedAt != before {
				t.Error("the next worker restarted the container")
			}
		})
	}
}

func TestEgress_TakesNoPrivilegeInTheSandboxsContainer(t *testing.T) {
	t.Parallel()
	ca, port := testregistry.NewCA(t), startGreeter(t)
	s := newSession(t, "", onImage(baseImage))
	s.Want("true", "")
	s.Fleet.Worker(t, "stop").WantStatus(0) // and so leaves a container that has no room for roots
	s.Fleet.Configure(t, networked(ca, port, "", onImage(baseImage)))

	works := greet("db.localhost", port) + "\n" + verify(t, ca)
	s.Want(works, "hello\ntrusted\n")
	s.Want("grep -h ^Cap /proc/1/status /proc/self/status | cut -f2 | sort -u", "0000000000000000\n")
	s.Want(`python3 -c 'from socket import *
tcp, udp = create_server(("", 53)), socket(type=SOCK_DGRAM)
udp.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
udp.bind(("", 53))
print(gethostbyname("db.localhost")[:4])'`, "127.\n")
	s.Want("rm -r /tmp/.sandyard", "")
	s.Want("command -v npm", "/tmp/.sandyard/bin/npm\n")
	c := containerOf(t, s)
	if host := c.HostConfig; c.Config.User != "1000:1000" || len(host.CapAdd) > 0 || host.NetworkMode != "none" || !host.ReadonlyRootfs ||
		!slices.Equal(host.SecurityOpt, []string{"no-new-privileges"}) {
		t.Errorf("the container runs as %s with %+v", c.Config.User, host)
	}

	s.Fleet.Worker(t, "stop").WantStatus(0)
	s.Want(works, "hello\ntrusted\n")
	if containerOf(t, s).ID != c.ID {
		t.Error("waking replaced the container")
	}
}

func TestEgress_AnImageWithNoStoreGetsOne(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := providertest.NewFleet(t, bin, networked(ca, startGreeter(t), "", "image: "+pauseImage)).Session(t, "default")
	if bundle := s.OK(client.ReadFile("/etc/ssl/certs/ca-certificates.crt")); !strings.Contains(bundle, string(ca.PEM())) {
		t.Errorf("the bundle has %d bytes, and not the worker's root", len(bundle))
	}
}

// startStrictEngine returns the host of an engine that denies NET_ADMIN, as an authorization plugin might.
func startStrictEngine(t *testing.T) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "engine"})
	proxy.Transport = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return engine.Dialer()(ctx) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/containers/create") {
			body, _ := io.ReadAll(r.Body)
			if bytes.Contains(body, []byte("NET_ADMIN")) {
				http.Error(w, "denied by a plugin", http.StatusForbidden)
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

func TestEgress_AnEngineThatDeniesNetAdminLeavesTheProxy(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	t.Cleanup(origin.Close)
	port := origin.Listener.Addr().(*net.TCPAddr).Port
	fleet := providertest.NewFleet(t, bin, networked(testregistry.NewCA(t), port, "", onImage(baseImage)+", host: "+startStrictEngine(t)))
	fleet.Worker(t, "check").WantStatus(0).WantInStdout("only programs that use HTTPS_PROXY").WantInStderr("allows NET_ADMIN")
	fleet.Session(t, "default").Want(fmt.Sprintf(`curl -s http://db.localhost:%d; echo " ${NODE_OPTIONS%%%%=*}"`, port), "hello --require\n")
}

func TestEgress_UnderGVisorHasTheRootsAndOnlyTheProxy(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	fleet := providertest.NewFleet(t, bin, networked(ca, startGreeter(t), "", onImage(baseImage)+", runtime: runsc"))
	fleet.Session(t, "default").Want(verify(t, ca)+`; echo "${NODE_OPTIONS%%=*}"`, "trusted\n--require\n")
	fleet.Worker(t, "check").WantStatus(0).WantInStdout("only programs that use HTTPS_PROXY")
}
