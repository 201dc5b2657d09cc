package main

import (
	"fmt"
	"net"
	"strconv"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// download reads a whole stream from a port, in one of three ways, and checks its size.
const download = `
import os, socket, sys
port, size = int(sys.argv[1]), int(sys.argv[2])
if sys.argv[3] == "direct":
    s = socket.create_connection(("127.0.0.1", port))
elif sys.argv[3] == "name":
    s = socket.create_connection(("bench.localhost", port))
else:
    s = socket.create_connection(("127.0.0.1", int(os.environ["HTTPS_PROXY"].rsplit(":", 1)[1])))
    s.sendall(f"CONNECT bench.localhost:{port} HTTP/1.1\r\nHost: bench.localhost:{port}\r\n\r\n".encode())
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += s.recv(1) or sys.exit("the proxy hung up")
s.sendall(b"go\n")
buffer = bytearray(1 << 20)
while got := s.recv_into(buffer):
    size -= got
sys.exit(size != 0)
`

// tunnel downloads from a server on loopback, directly and from a local
// sandbox, with no TLS: the tunnel does not look at it, and it would only slow both.
func tunnel(b *bench) {
	origin := must(net.Listen("tcp", "127.0.0.1:0"))
	b.later(origin.Close)
	go serveZeros(origin)
	_, port, _ := net.SplitHostPort(origin.Addr().String())
	f := b.startFleet("profiles: {default: {type: local, policy: {network_egress: allowlist, " +
		"network_allow: ['bench.localhost:" + port + "'], network_allow_private: [127.0.0.1/32]}}}\n")
	check(f.do(doTrue, client.Options{}))

	size, growth := strconv.Itoa(gibibyte), watchGrowth(f.pid())
	direct := timed("1 GiB over loopback, no sandbox", program(systemPython, "-c", download, port, size, "direct"))
	brokered := timed("1 GiB through the tunnel", f.step(client.Argv(systemPython, "-c", download, port, size, "proxy")))
	transparent := timed("1 GiB by name, with no proxy", f.step(client.Argv(systemPython, "-c", download, port, size, "name")))
	compare(5, direct, brokered, transparent)
	fmt.Printf("  directly, in MB/s: %.0f; the worker grew by %.0f MB\n", direct.megabytesASecond(), growth())
	atLeast("through the tunnel, in MB/s", brokered.megabytesASecond(), 300)
	atLeast("a transparent connection's share of the tunnel's rate", transparent.megabytesASecond()/brokered.megabytesASecond(), 0.8)
}

func serveZeros(listener net.Listener) {
	zeros := make([]byte, 1<<20)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, err = conn.Read(make([]byte, len("go\n")))
		for sent := 0; sent < gibibyte && err == nil; sent += len(zeros) {
			_, err = conn.Write(zeros)
		}
		conn.Close()
	}
}
