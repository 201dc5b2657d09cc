package providertest

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var plainChecks = checks{
	"PlainHTTPIsTunnelled": inPlainWorld((*plainWorld).plainHTTP),
	"OwnNamesStayInside":   inPlainWorld((*plainWorld).ownNames),
}

var transparentChecks = checks{
	"AProgramNeedsNoProxy":           inPlainWorld((*plainWorld).anyProtocol),
	"WhatIsNotAllowedGetsANotice":    inPlainWorld((*plainWorld).refusals),
	"ANarrowedNetworkHoldsAllPaths":  inPlainWorld((*plainWorld).narrowed),
	"AStandInFollowsTheWorkersRules": inPlainWorld((*plainWorld).revoked),
	"AFloodIsRefused":                inPlainWorld((*plainWorld).flood),
	"AJobKeepsItsPortsAndNoMore":     inPlainWorld((*plainWorld).ports),
}

// A plainWorld is a fleet and two origins without TLS, on the worker's loopback: a greeter, which speaks first, and a web server.
type plainWorld struct {
	fleet            *Fleet
	config           string
	greeterPort, web int
	greeted          atomic.Int64
	root             bool
}

func inPlainWorld(check func(*plainWorld, *testing.T, *Session)) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) {
		w := &plainWorld{root: s.WritableRoot}
		w.greeterPort = w.startGreeter(t)
		web := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(out, "%s %s%s", r.Method, r.RequestURI, body)
		}))
		t.Cleanup(web.Close)
		w.web = web.Listener.Addr().(*net.TCPAddr).Port
		w.config = s.config(map[string]string{"default": fmt.Sprintf(
			`policy: {strict: false, network_egress: allowlist, network_allow: ["db.localhost:%d", "web.localhost:%d"], network_allow_private: [127.0.0.1/32]}`,
			w.greeterPort, w.web)})
		w.fleet = NewFleet(t, s.Bin, w.config, s.Env...)
		check(w, t, w.fleet.Session(t, "default"))
	}
}

// startGreeter serves "hello", and then, once the client has finished sending, all that it sent.
func (w *plainWorld) startGreeter(t *testing.T) (port int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			w.greeted.Add(1)
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, "hello ")
				heard, _ := io.ReadAll(conn)
				_, _ = conn.Write(heard)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// talk runs Python in which greet prints what the greeter says, or how that failed.
func (w *plainWorld) talk(format string, args ...any) client.Action {
	return python(fmt.Sprintf(`
import socket
def greet(host, port=%d):
    try:
        with socket.create_connection((host, port)) as conn:
            first = conn.recv(6, socket.MSG_WAITALL)
            conn.sendall(b"again")
            conn.shutdown(socket.SHUT_WR)
            print((first + conn.makefile("rb").read()).decode())
    except socket.gaierror:
        print("unknown")
    except OSError:
        print("refused")
`, w.greeterPort) + fmt.Sprintf(format, args...))
}

func (w *plainWorld) wantDenied(t *testing.T, box *Session, action client.Action, stdout string, inNotice ...string) {
	t.Helper()
	before := w.greeted.Load()
	r := box.Do(action, client.Options{})
	if string(r.Stdout) != stdout || w.greeted.Load() != before {
		t.Errorf("got %s\nwant stdout %q, and no connection to the origin", describe(r), stdout)
	}
	message := wantNotice(t, r, wire.NoticeEgressDenied)
	for _, want := range inNotice {
		if !strings.Contains(message, want) {
			t.Errorf("the notice is %q, want %q in it", message, want)
		}
	}
}

func (w *plainWorld) plainHTTP(t *testing.T, box *Session) {
	if can := box.capabilities(); can.Transparent {
		w.fleet.Worker(t, "check").WantInStdout("any program reaches")
	} else if slices.Contains(can.Enforces, wire.LimitNetwork) {
		w.fleet.Worker(t, "check").WantInStdout("only programs that use HTTPS_PROXY")
	}
	wantPrinted(t, box, fetch(`print(urllib.request.urlopen("http://web.localhost:%d/a%%2Fb?c", b" d").read().decode())`, w.web), "POST /a%2Fb?c d\n")
	w.wantDenied(t, box, fetch(`get("http://other.localhost:%d/")`, w.web), "failed: HTTP Error 403: Forbidden\n", "other.localhost")
	if w.root { // apt is sent to HTTPS only where plain HTTP would be refused
		wantPrinted(t, box, fetch(`
import http.client
for url in "http://web.localhost:%d/", "http://web.localhost/":
    proxy = http.client.HTTPConnection(os.environ["HTTP_PROXY"][7:])
    proxy.request("GET", url, headers={"User-Agent": "Debian APT-HTTP/1.3"})
    reply = proxy.getresponse()
    print(reply.status, reply.getheader("Location"))`, w.web), "200 None\n307 https://web.localhost/\n")
	}
}

func (w *plainWorld) ownNames(t *testing.T, box *Session) {
	r := box.Do(fetch(`
import http.server, socket, threading
server = http.server.HTTPServer(("0.0.0.0", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
open("page", "w").write("inside")
for host in socket.gethostname(), "localhost", "LOCALHOST.", "127.0.0.1", "127.0.0.2", "0.0.0.0":
    get(f"http://{host}:{server.server_port}/page")`), client.Options{})
	if string(r.Stdout) != strings.Repeat("inside\n", 6) || len(r.Notices) > 0 {
		t.Errorf("got %s\nwant the page under each name, and no notice", describe(r))
	}
}

func (w *plainWorld) anyProtocol(t *testing.T, box *Session) {
	wantPrinted(t, box, w.talk(`greet("db.localhost"); greet("DB.localhost.")`), "hello again\nhello again\n")
	wantPrinted(t, box, fetch(`urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({})))
get("http://web.localhost:%d/direct")`, w.web), "GET /direct\n")
	wantPrinted(t, box, w.talk(`
query = bytes.fromhex("0001 0100 0001 0000 0000 0000") + b"\2db\11localhost\0\0\1\0\1"
with socket.create_connection((open("/etc/resolv.conf").read().rpartition("nameserver ")[2].split()[0], 53)) as conn:
    conn.sendall(len(query).to_bytes(2, "big") + query)
    conn.shutdown(socket.SHUT_WR)
    greet(socket.inet_ntoa(conn.makefile("rb").read()[-4:]))`), "hello again\n")
	box.Want(`echo "[$NODE_OPTIONS]"`, "[]\n")
	Eventually(t, "each connection to be audited", func() bool { return len(w.fleet.Log(t, "egress")) == 4 })
}

func (w *plainWorld) refusals(t *testing.T, box *Session) {
	w.wantDenied(t, box, w.talk(`greet("other.localhost")`), "unknown\n", "other.localhost", "network_allow")
	w.wantDenied(t, box, w.talk(`greet("web.localhost")`), "refused\n", fmt.Sprint("web.localhost:", w.greeterPort))
	w.wantDenied(t, box, w.talk(`greet("127.64.9.9")`), "refused\n", "127.64.9.9")
	wantPrinted(t, box, w.talk(`greet("127.0.0.1")`), "refused\n")

	w.fleet.Configure(t, strings.Replace(w.config, ", network_allow_private: [127.0.0.1/32]", "", 1))
	w.fleet.KillWorker(t) // the next one reads that
	w.wantDenied(t, box, w.talk(`greet("db.localhost")`), "refused\n", "network_allow_private")
}

func (w *plainWorld) narrowed(t *testing.T, box *Session) {
	box.OK(client.Create(wire.Terms{Narrowed: true, Hosts: []string{fmt.Sprint("web.localhost:", w.web)}}, time.Hour))
	w.wantDenied(t, box, w.talk(`greet("db.localhost")`), "unknown\n", "db.localhost", "terms")
	wantPrinted(t, box, w.talk(`print(socket.gethostbyname("web.localhost")[:4])`), "127.\n")
}

// revoked keeps a stand-in, as a program's cache does.
func (w *plainWorld) revoked(t *testing.T, box *Session) {
	address := strings.TrimSpace(box.OK(w.talk(`print(socket.gethostbyname("db.localhost"))`)))
	wantPrinted(t, box, w.talk("greet(%q)", address), "hello again\n")
	w.fleet.Configure(t, strings.Replace(w.config, "db.localhost", "new.localhost", 1))
	w.fleet.KillWorker(t) // the next one reads that
	w.wantDenied(t, box, w.talk("greet(%q)", address), "refused\n", "db.localhost")
}

// flood holds its connections open, so one that was made to wait would never be answered.
func (w *plainWorld) flood(t *testing.T, box *Session) {
	wantPrinted(t, box, w.talk(`
import contextlib
for i in range(1000):
    with contextlib.suppress(socket.gaierror):
        print(socket.gethostbyname(f"name{i}.localhost"))
address, held, greeted = socket.gethostbyname("db.localhost"), [], 0
for _ in range(400):
    with contextlib.suppress(OSError):
        held.append(socket.create_connection((address, %d)))
        greeted += len(held[-1].recv(1))
print(greeted)`, w.greeterPort), "256\n")
	Eventually(t, "a connection to pass again", func() bool { return box.OK(w.talk(`greet("db.localhost")`)) == "hello again\n" })
	lookups := slices.DeleteFunc(w.fleet.Log(t, "egress"), func(record map[string]any) bool { return record["rule"] != "network_allow" })
	if len(lookups) == 0 || len(lookups) > 500 {
		t.Errorf("1,000 refused names left %d audit records, want about 100", len(lookups))
	}
}

func (w *plainWorld) ports(t *testing.T, box *Session) {
	ports := fmt.Sprint(w.greeterPort, ",")
	if w.root {
		ports += "53"
	}
	wantPrinted(t, box, w.talk(`
held = []
for port in %s:
    held += [socket.create_server(("", port)), socket.socket(type=socket.SOCK_DGRAM)]
    held[-1].bind(("", port))
greet("db.localhost")
NET_ADMIN = 1 << 12
for process in "self", "1":
    print(any(int(line.split()[1], 16) & NET_ADMIN for line in open(f"/proc/{process}/status") if line[:6] in ("CapPrm", "CapInh", "CapAmb")))`,
		ports), "hello again\nFalse\nFalse\n")
}
