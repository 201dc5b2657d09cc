package server

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

var loopbacks = []string{"127.0.0.1", "::1"}

// ownAddresses returns where a host is inside the sandbox, or nil if it is none of the sandbox's names and addresses.
func (p *proxy) ownAddresses(host string) []string {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if address, err := netip.ParseAddr(host); err == nil {
		if isOwn(address) {
			return []string{host}
		}
		return nil
	}
	if host == "localhost" {
		return loopbacks
	}
	const maxHostsBytes = 1 << 20
	hosts, _ := p.options.readFile("/etc/hosts", maxHostsBytes)
	own := ownInHosts(hosts, host)
	if host == p.hostname {
		own = append(own, loopbacks...)
	}
	return own
}

// ownInHosts returns the sandbox's own addresses that a hosts file gives a name.
func ownInHosts(hosts []byte, name string) (own []string) {
	for line := range bytes.Lines(bytes.TrimPrefix(hosts, []byte("\ufeff"))) {
		entry, _, _ := strings.Cut(strings.ToLower(string(line)), "#")
		fields := strings.Fields(entry)
		if len(fields) < 2 || !slices.Contains(fields[1:], name) {
			continue
		}
		if address, err := netip.ParseAddr(fields[0]); err == nil && isOwn(address) {
			own = append(own, fields[0])
		}
	}
	return own
}

func isOwn(address netip.Addr) bool {
	if address.IsLoopback() || address.IsUnspecified() {
		return true
	}
	assigned, _ := net.InterfaceAddrs() // a pod has one
	return slices.ContainsFunc(assigned, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

// dialFirst returns nil if none accepts. A closed port refuses at once, so the timeout is for a server whose backlog is full, or a starved sandbox.
func dialFirst(hosts []string, port string) net.Conn {
	const timeout = 10 * time.Second
	for _, host := range hosts {
		if conn, err := net.DialTimeout("tcp", net.JoinHostPort(host, port), timeout); err == nil {
			return conn
		}
	}
	return nil
}
