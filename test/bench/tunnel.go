package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/display"
	"github.com/sandyard-project/sandyard/internal/localfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
)

const (
	downloadBytes = 1 << 30
	downloads     = 3
)

// download reads a whole stream from a port, through the proxy if it has one, and checks its size.
const download = `
import os, socket, sys
port, size = int(sys.argv[1]), int(sys.argv[2])
if sys.argv[3] == "direct":
    s = socket.create_connection(("127.0.0.1", port))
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

// compareTunnel downloads from a server on loopback, directly and from a local
// sandbox, with no TLS: the tunnel does not look at it, and it would only slow both.
func compareTunnel(bin string) (err error) {
	origin, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer origin.Close()
	go serveZeros(origin)
	_, port, _ := net.SplitHostPort(origin.Addr().String())
	f, err := startFleet(bin, "profiles: {default: {type: local, policy: {network_egress: allowlist, "+
		"network_allow: ['bench.localhost:"+port+"'], network_allow_private: [127.0.0.1/32]}}}\n")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.stop()) }()
	if err := f.step(client.Argv("true"))(); err != nil {
		return err
	}

	args := []string{"python3", "-c", download, port, strconv.Itoa(downloadBytes)}
	subjects := []subject{
		{"1 GiB over loopback, no sandbox", func() error { return exec.Command(args[0], append(args[1:], "direct")...).Run() }},
		{"1 GiB through the tunnel", f.step(client.Argv(append(slices.Clone(args), "proxy")...))},
	}
	before, times := f.workerMemory("VmRSS"), make([][]time.Duration, len(subjects))
	for range downloads {
		for i, s := range subjects {
			began := time.Now()
			if err := s.step(); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	rows := [][]string{{"", "median", "ratio"}}
	for i, s := range subjects {
		median := percentile(times[i], 50).Seconds()
		rows = append(rows, []string{s.name, fmt.Sprintf("%.0f MB/s", downloadBytes/1e6/median), fmt.Sprintf("%.2f", percentile(times[0], 50).Seconds()/median)})
	}
	fmt.Println()
	err = display.Table(os.Stdout, rows)
	fmt.Printf("the worker's memory: %d MiB before, %d MiB at its peak\n", before, f.workerMemory("VmHWM"))
	return err
}

func serveZeros(listener net.Listener) {
	zeros := make([]byte, 1<<20)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, err = conn.Read(make([]byte, len("go\n")))
		for sent := 0; sent < downloadBytes && err == nil; sent += len(zeros) {
			_, err = conn.Write(zeros)
		}
		conn.Close()
	}
}

// workerMemory reads one figure of the worker's, in MiB.
func (f *fleet) workerMemory(figure string) (mib int) {
	pid, _ := localfleet.Fleet{Home: f.home}.Running()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := bytes.Cut(status, []byte(figure+":"))
	_, _ = fmt.Sscan(string(line), &mib)
	return mib >> 10
}
