//go:build !linux

package standin

import (
	"errors"
	"net"
	"net/netip"
)

func addRules() error { return errors.ErrUnsupported }

// Destination needs Linux.
func Destination(*net.TCPConn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errors.ErrUnsupported
}
