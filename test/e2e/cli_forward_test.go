package e2e

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// lineServer is Python that prints its port, and then prints and answers the first line of each connection.
const lineServer = `
import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        line = self.rfile.readline()
        print(line.decode(), end="", flush=True)
        self.wfile.write(line)
server = socketserver.TCPServer(("127.0.0.1", 0), Handler)
print(server.server_address[1], "listening", flush=True)
server.serve_forever()
`

func TestForward_AdmitsOnlyItsOwnUser(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		t.Skip("only root can connect as another user")
	}
	f := startedFleet(t, fleetPlainConfig)
	sh := newShell(t, f)
	task := strings.TrimSpace(sh.submit("code", "--background", lineServer).Stdout)
	sh.start(nil, nil, "logs", "--follow", task).Await("listening")
	port := strings.Fields(sh.submit("logs", task).Stdout)[0]

	reader, stdout := newPipe(t)
	sh.start(nil, stdout, "forward", "0:"+port)
	line, err := bufio.NewReader(reader).ReadString('\n')
	check(t, err)
	addresses := []string{strings.Fields(line)[0]}

	number, _ := strconv.Atoi(port)
	tunnel, err := f.Client(t).Forward(testfleet.Context(t), number, client.Options{Session: t.Name()})
	check(t, err)
	defer tunnel.Close()
	if listener, err := net.Listen("tcp", "[::1]:0"); err == nil {
		go func() { _ = tunnel.Serve(t.Context(), listener) }() // until the test ends
		addresses = append(addresses, listener.Addr().String())
	}

	for _, address := range addresses {
		host, port, _ := net.SplitHostPort(address)
		connectAs := func(uid uint32, script string) string {
			cmd := exec.Command("bash", "-c", "exec 3<>/dev/tcp/"+host+"/"+port+" && echo connected && "+script)
			cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
			return providertest.Start(t, cmd).Wait().Stdout
		}
		wantEqual(t, "what another user gets", connectAs(12345, "echo stranger >&3; cat <&3"), "connected\n")
		for range 5 { // the kernel shows a closed socket as root's
			connectAs(12345, "echo stranger >&3")
		}
		wantEqual(t, "what the owner gets", connectAs(0, "echo owner >&3; cat <&3"), "connected\nowner\n")
	}
	if seen := sh.submit("logs", task).WantInStdout("owner").Stdout; strings.Contains(seen, "stranger") {
		t.Errorf("the server heard from another user: %q", seen)
	}
}
