// Package address gives each host one spelling and each IP address a class. It does no I/O.
package address

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// The ports of the web. HTTPS is that of a host that names none.
const (
	HTTP  = 80
	HTTPS = 443
)

// A Host is a destination in canonical form, so two are the same if they are ==.
type Host struct {
	// Name is in lower case with no final dot, or is an IP address as netip prints it.
	Name string
	Port uint16
}

// The errors leave the input out, since a sandbox chose it.
var (
	errName = errors.New("not an ASCII host name or an IP address")
	errPort = errors.New("the port is not a number from 1 to 65535")
)

// Parse reads "name" or "name:port". An IPv6 address goes in brackets.
func Parse(s string) (Host, error) {
	name, port := s, uint64(HTTPS)
	if i := strings.LastIndexByte(s, ':'); i > strings.LastIndexByte(s, ']') {
		var err error
		if port, err = strconv.ParseUint(s[i+1:], 10, 16); err != nil || port == 0 {
			return Host{}, errPort
		}
		name = s[:i]
	}
	bracketed := strings.HasPrefix(name, "[") && strings.HasSuffix(name, "]")
	if bracketed {
		name = name[1 : len(name)-1]
	}
	name, ok := canonical(name)
	if !ok || bracketed != strings.Contains(name, ":") {
		return Host{}, errName
	}
	return Host{Name: name, Port: uint16(port)}, nil
}

// String returns what Parse reads, without the port if that is 443, or is zero, which stands for any.
func (h Host) String() string {
	if h.Port == 0 {
		return h.Name
	}
	return strings.TrimSuffix(h.WithPort(), ":443")
}

// WithPort returns "name:port".
func (h Host) WithPort() string {
	return net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port)))
}

// IP returns the address of a host that is an IP literal.
func (h Host) IP() (netip.Addr, bool) {
	ip, err := netip.ParseAddr(h.Name)
	return ip, err == nil
}

// IsServerName reports whether a TLS client that sent this server name means h.
// Only a client of an IP literal may send none (RFC 6066, section 3).
func (h Host) IsServerName(name string) bool {
	if name == "" {
		_, literal := h.IP()
		return literal
	}
	name, ok := canonical(name)
	return ok && name == h.Name
}

func canonical(name string) (string, bool) {
	if strings.Contains(name, ":") {
		ip, err := netip.ParseAddr(name)
		return ip.String(), err == nil && ip.Zone() == ""
	}
	// Before folding case, which would turn the Kelvin sign into a "k".
	if strings.ContainsFunc(name, foreignToNames) {
		return "", false
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if len(name) > 253 {
		return "", false
	}
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 {
			return "", false
		}
	}
	if isNumber(labels[len(labels)-1]) {
		ip, ok := looseIPv4(labels)
		return ip.String(), ok
	}
	return name, true
}

func foreignToNames(r rune) bool {
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	digit := '0' <= r && r <= '9'
	return !letter && !digit && r != '-' && r != '_' && r != '.'
}

func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// looseIPv4 reads an address as inet_aton does: up to four parts in decimal,
// octal or hexadecimal, of which the last fills all the bytes that remain.
func looseIPv4(parts []string) (netip.Addr, bool) {
	if len(parts) > 4 {
		return netip.Addr{}, false
	}
	var ip [4]byte
	for i, part := range parts {
		width := 1
		if i == len(parts)-1 {
			width = 4 - i
		}
		n, err := strconv.ParseUint(part, 0, 8*width)
		if err != nil || !isNumber(part) {
			return netip.Addr{}, false
		}
		for j := i + width - 1; j >= i; j-- {
			ip[j], n = byte(n), n>>8
		}
	}
	return netip.AddrFrom4(ip), true
}
