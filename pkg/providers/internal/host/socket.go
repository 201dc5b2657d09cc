package host

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

func listen(dir string) (socket *os.File, err error) {
	err = withShortPath(dir, func(address *net.UnixAddr) error {
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		socket, err = listener.File()
		return errors.Join(err, listener.Close())
	})
	return socket, err
}

// A guestConn is hung up as soon as it is closed. Closing alone would leave it
// open in any child that is between fork and exec, and the guest could then
// take a worker that has given up for one that is waiting.
type guestConn struct{ *net.UnixConn }

func (c guestConn) Close() error {
	_ = c.CloseRead() // fails only if the connection has ended already
	return c.UnixConn.Close()
}

func dial(dir string) (conn net.Conn, err error) {
	err = withShortPath(dir, func(address *net.UnixAddr) error {
		socket, err := net.DialUnix("unix", nil, address)
		if err == nil {
			conn = guestConn{socket}
		}
		return err
	})
	if errors.Is(err, syscall.EAGAIN) {
		return nil, providers.ErrUnresponsive // its backlog is full
	}
	return conn, err
}

// withShortPath calls use with a passing name for the socket in dir, since a
// socket's address holds only about 100 bytes.
func withShortPath(dir string, use func(*net.UnixAddr) error) error {
	var alias string
	if runtime.GOOS == "linux" {
		f, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer f.Close()
		alias = fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	} else {
		private, err := os.MkdirTemp("/tmp", "sandyard-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(private) }()
		alias = filepath.Join(private, "dir")
		if err := os.Symlink(dir, alias); err != nil {
			return err
		}
	}
	return use(&net.UnixAddr{Net: "unix", Name: filepath.Join(alias, socketFile)})
}
