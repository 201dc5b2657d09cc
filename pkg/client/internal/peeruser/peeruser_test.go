package peeruser

import (
	"net"
	"net/netip"
	"os/exec"
	"syscall"
	"testing"
)

// connect returns both ends of a connection to a listener on an address.
func connect(t *testing.T, host string) (dialled, accepted net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Skip(err) // as where there is no IPv6
	}
	defer listener.Close()
	if dialled, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		accepted, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialled.Close(); accepted.Close() })
	return dialled, accepted
}

func TestCheck_KnowsThisUsersConnectionsWhileTheyAreOpen(t *testing.T) {
	t.Parallel()
	checks := map[string]func(net.Conn) error{"native": Check}
	if lsof, err := exec.LookPath("lsof"); err == nil {
		checks["lsof"] = func(conn net.Conn) error {
			return checkWithLsof(lsof, netip.MustParseAddrPort(conn.RemoteAddr().String()), netip.MustParseAddrPort(conn.LocalAddr().String()))
		}
	}
	for name, check := range checks {
		for _, host := range []string{"127.0.0.1", "::1"} {
			t.Run(name+" "+host, func(t *testing.T) {
				dialled, accepted := connect(t, host)
				if err := check(accepted); err != nil {
					t.Errorf("an open connection was refused: %v", err)
				}
				_ = dialled.(*net.TCPConn).SetLinger(0)
				dialled.Close()
				if check(accepted) == nil {
					t.Error("a connection with no other end was admitted")
				}
			})
		}
	}
}

// Java connects so.
func TestCheck_KnowsAnIPv6SocketThatConnectsToIPv4(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Skip(err)
	}
	defer syscall.Close(fd)
	address := listener.Addr().(*net.TCPAddr)
	if err := syscall.Connect(fd, &syscall.SockaddrInet6{Port: address.Port, Addr: address.AddrPort().Addr().As16()}); err != nil {
		t.Fatal(err)
	}
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	if err := Check(accepted); err != nil {
		t.Errorf("it was refused: %v", err)
	}
}
