package standin

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
)

// ListenForQueries takes UDP at ResolverAddress itself, for a sandbox that gets its rules only once it looks a name up.
// A job can still bind that port on every address, if it sets SO_REUSEADDR.
func ListenForQueries() (net.PacketConn, error) {
	if conf, err := os.ReadFile("/etc/resolv.conf"); !strings.Contains(string(conf), ResolvConf) {
		return nil, errors.Join(errors.New("/etc/resolv.conf does not name the guest's resolver"), err)
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
		return errors.Join(closed, err)
	}}
	return config.ListenPacket(context.Background(), "udp4", ResolverAddress.String())
}
