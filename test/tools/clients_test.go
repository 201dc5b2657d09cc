//go:build tools

package tools

import (
	"crypto/rand"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

const (
	token = "a-long-token"
	// noProxy runs a program as one that ignores the proxy's variables would run.
	noProxy = "env -u HTTPS_PROXY -u https_proxy -u HTTP_PROXY -u http_proxy -u NODE_OPTIONS -u NODE_USE_ENV_PROXY "
	// noVariables leaves a program only the system's trust store.
	noVariables = "env -i PATH=$PATH "
	// onlyProxy is noVariables for libcurl, which never looks up a name under .localhost.
	onlyProxy = noVariables + "https_proxy=$https_proxy "
)

// A program is a client, with no flag or setting for the network. In its command, HOST stands for a name and a port.
type program struct {
	name, command string
	// files are written first.
	files map[string]string
	// ways are put before the command, for further runs.
	ways []string
}

// hosts are the servers of one protocol. Each says "hello", and then the credential's name if it got that.
type hosts struct {
	tunnelled string
	// inspected has a credential. A protocol that is not HTTP leaves it empty.
	inspected string
}

// greeting is what a server answers, given its X-Token header.
func greeting(header string) string {
	if header == token {
		return "hello with the token\n"
	}
	return "hello\n"
}

// try has each program reach the hosts, and be refused another name for the same server.
func (h hosts) try(t *testing.T, ca *testregistry.CA, programs ...program) {
	p, answers := profile{allow: []string{h.tunnelled}}, map[string]string{h.tunnelled: greeting("")}
	if h.inspected != "" {
		p.allow, answers[h.inspected] = append(p.allow, h.inspected), greeting(token)
		p.credentials = []object{{"host": h.inspected, "header": "X-Token", "value_env": "TOKEN"}}
	}
	fleet := providertest.NewFleet(t, bin, p.config(t, ca), "TOKEN="+token)
	for _, c := range programs {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := fleet.Session(t, "default")
			for path, content := range c.files {
				writeFile(s, path, content)
			}
			for _, way := range append([]string{""}, c.ways...) {
				for host, answer := range answers {
					s.Want(way+strings.ReplaceAll(c.command, "HOST", host), answer)
				}
			}
			_, port, _ := net.SplitHostPort(h.tunnelled)
			other := "other-" + strings.ToLower(rand.Text()) + ".localhost"
			wantDenied(t, s, client.Command(strings.ReplaceAll(c.command, "HOST", other+":"+port)), other)
		})
	}
}

const javaClient = `public class Get {
	public static void main(String[] args) throws Exception {
		new java.net.URI(args[0]).toURL().openStream().transferTo(System.out);
	}
}`

func TestClients_HTTPS(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	hosts{ca.Serve(t, greet).Host, ca.Serve(t, greet).Host}.try(t, ca,
		// Nothing may be printed beside the answer, as a JVM that is given options in a variable does.
		program{name: "java", command: "java -XX:TieredStopAtLevel=1 Get.java https://HOST 2>&1", files: map[string]string{"Get.java": javaClient}},
		program{name: "curl", command: "curl -fsS https://HOST", ways: []string{onlyProxy}},
		program{name: "wget", command: "wget -nv -O- https://HOST", ways: []string{noVariables}},
		program{name: "node https", command: `node -e 'https.get("https://HOST", r => r.pipe(process.stdout))'`, ways: []string{noProxy}},
		program{name: "node fetch", command: `node -e 'fetch("https://HOST").then(r => r.text()).then(t => process.stdout.write(t))'`, ways: []string{noProxy}},
		program{
			name: "python", ways: []string{noVariables},
			command: `/usr/bin/python3 -c 'import urllib.request as r; print(r.urlopen("https://HOST").read().decode(), end="")'`,
		},
	)
}

func TestClients_PlainHTTP(t *testing.T) {
	t.Parallel()
	hosts{tunnelled: servePlain(t)}.try(t, testregistry.NewCA(t),
		program{name: "curl", command: "curl -fsS -x $HTTPS_PROXY http://HOST"},
		program{name: "wget", command: "wget -nv -O- http://HOST"},
	)
}

func TestClients_GitOverHTTPS(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	clone := fmt.Sprintf(`sh -c 'git clone -q https://bot:a-long-password@HOST/repo.git $$ && grep -qx "%s" $$/README && echo hello'`, strings.TrimSpace(testregistry.GitReadme))
	hosts{tunnelled: ca.Git(t, "bot", "a-long-password").Host}.try(t, ca, program{name: "git", command: clone, ways: []string{onlyProxy}})
}

func TestClients_GitOverSSH(t *testing.T) {
	t.Parallel()
	server := serveSSH(t)
	hosts{tunnelled: server.host}.try(t, testregistry.NewCA(t), program{
		name: "git", command: "chmod 600 ~/.ssh/id_ed25519 && git clone -q ssh://git@HOST/repo $$ && cat $$/README",
		files: map[string]string{"~/.ssh/id_ed25519": server.clientKey, "~/.ssh/known_hosts": server.knownHost},
	})
}

func TestClients_PostgreSQL(t *testing.T) {
	t.Parallel()
	hosts{tunnelled: servePostgreSQL(t)}.try(t, testregistry.NewCA(t),
		program{name: "psql", command: `psql postgresql://agent@HOST/postgres -Atc "select 'hel' || 'lo'"`})
}

const webSocketClient = `import asyncio, sys, websockets

async def main():
    async with websockets.connect(sys.argv[1]) as socket:
        await socket.send("who is there?")
        print(await socket.recv(), end="")

asyncio.run(main())`

func TestClients_WebSocket(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	hosts{ca.Serve(t, greetOverWebSocket).Host, ca.Serve(t, greetOverWebSocket).Host}.try(t, ca,
		program{name: "python", command: "/usr/bin/python3 talk.py wss://HOST", files: map[string]string{"talk.py": webSocketClient}})
}

const grpcClient = `import grpc, sys
from google.protobuf.wrappers_pb2 import StringValue

with grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials()) as channel:
    greet = channel.unary_unary("/test.Greeter/Greet", StringValue.SerializeToString, StringValue.FromString)
    print(greet(StringValue(value="who is there?")).value, end="")`

func TestClients_GRPC(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	hosts{serveGRPC(t, ca, "open.localhost"), serveGRPC(t, ca, "keyed.localhost")}.try(t, ca,
		program{name: "python", command: "/usr/bin/python3 call.py HOST", files: map[string]string{"call.py": grpcClient}, ways: []string{noProxy}})
}
