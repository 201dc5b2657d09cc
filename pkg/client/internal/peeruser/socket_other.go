//go:build !linux

package peeruser

import "net/netip"

// checkSocket asks the lsof that macOS ships with.
func checkSocket(from, to netip.AddrPort) error { return checkWithLsof("/usr/sbin/lsof", from, to) }
