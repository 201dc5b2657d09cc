package guest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/server"
)

// NotCutOff begins the error of a CommandInstallIfCutOff that reached a target.
const NotCutOff = "the pod has a network"

const (
	// answerTime is how long a target has to accept a connection. With a witness, or once one
	// has accepted, silence counts only after retryTime, in which a lost packet is sent again.
	answerTime, retryTime = 300 * time.Millisecond, 1300 * time.Millisecond
	// policyTime is how long a cluster has to apply its policy to a new pod.
	policyTime = 10 * time.Second
	// witnessLifetime ends a witness whose worker has gone. It outlasts the slowest start of a pod.
	witnessLifetime = time.Hour
)

// awaitCutOff returns nil once neither the cluster's API server nor the witness, if there is one, accepts a connection.
func awaitCutOff(witness string) error {
	addresses, wait := []string{net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))}, answerTime
	if witness != "" {
		addresses, wait = append([]string{witness}, addresses...), retryTime
	}
	for deadline := time.Now().Add(policyTime); ; wait = retryTime {
		reached, err := firstToAccept(addresses, wait)
		switch {
		case err != nil:
			return fmt.Errorf("probe the network: %w", err)
		case reached == "":
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%s: it connected to %s", NotCutOff, reached)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// firstToAccept returns "" if none does. It asks the kernel how each attempt
// stands, since a dialer that is starved of CPU could time out on one that has succeeded.
func firstToAccept(addresses []string, wait time.Duration) (string, error) {
	sockets := map[string]int{}
	defer func() {
		for _, fd := range sockets {
			_ = unix.Close(fd)
		}
	}()
	for _, address := range addresses {
		fd, err := beginConnect(address)
		if err != nil {
			return "", err
		}
		sockets[address] = fd
	}
	for deadline := time.Now().Add(wait); ; time.Sleep(10 * time.Millisecond) {
		last := time.Now().After(deadline)
		for _, address := range addresses {
			if _, err := unix.Getpeername(sockets[address]); err == nil {
				return address, nil
			}
		}
		if last {
			return "", nil
		}
	}
}

func beginConnect(address string) (fd int, err error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return 0, err
	}
	family, target := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		family, target = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	if fd, err = unix.Socket(family, unix.SOCK_STREAM, 0); err != nil {
		return 0, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	_ = unix.Connect(fd, target) // if it is refused at once, the socket has no peer
	return fd, nil
}

// serveWitness accepts connections, so that a pod can find out whether it reaches other pods.
func serveWitness(port string) error {
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	time.AfterFunc(witnessLifetime, func() { listener.Close() })
	server.Accept(listener, func(conn net.Conn) {
		time.AfterFunc(2*retryTime, func() { conn.Close() })
	})
	return nil
}
