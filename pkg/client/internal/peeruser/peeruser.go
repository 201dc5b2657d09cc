// Package peeruser tells whether a TCP connection within this machine was made by the user who runs this program.
package peeruser

import (
	"errors"
	"net"
	"net/netip"
)

var (
	errOtherUser = errors.New("it comes from another user")
	errUnknown   = errors.New("no open socket of this user is at its other end")
)

// Check returns nil for a connection that is this user's, or that is not TCP on the loopback interface.
// Where it cannot tell whose one is, as when the other end has been closed already, it returns an error.
func Check(conn net.Conn) error {
	local, isTCP := conn.LocalAddr().(*net.TCPAddr)
	if !isTCP {
		return nil
	}
	remote, known := conn.RemoteAddr().(*net.TCPAddr)
	switch {
	case !known:
		return errUnknown
	case !local.IP.IsLoopback() && !remote.IP.IsLoopback():
		return nil
	}
	return checkSocket(canonical(remote.AddrPort()), canonical(local.AddrPort()))
}

// canonical gives an IPv4 address one form, whichever kind of socket has it.
func canonical(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}
