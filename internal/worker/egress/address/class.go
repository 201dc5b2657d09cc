package address

import (
	"net/netip"
	"slices"
)

// A Class says whether an IP address may be dialled. The zero Class never may.
type Class int

// The classes.
const (
	Special Class = iota // never
	Private              // if the operator lists it
	Public
)

var special = prefixes(
	// Metadata services outside the link-local range, where most clouds keep theirs.
	"100.100.100.200/32",     // Alibaba
	"168.63.129.16/32",       // Azure's WireServer
	"fd00:ec2::/32",          // AWS, with pod identity
	"fd20:ce::254/128",       // Google
	"fd00:c1::a9fe:a9fe/128", // Oracle
	"fd00:a9fe:a9fe::1/128",  // Akamai
	"fd00:42::42/128",        // Scaleway

	"0.0.0.0/8",       // this network, RFC 1122
	"169.254.0.0/16",  // link-local, RFC 3927
	"192.0.0.0/24",    // protocol assignments, RFC 6890
	"192.0.2.0/24",    // documentation, RFC 5737
	"192.31.196.0/24", // AS112, RFC 7535
	"192.52.193.0/24", // multicast tunnelling, RFC 7450
	"192.88.99.0/24",  // 6to4 relays, RFC 7526
	"192.175.48.0/24", // AS112, RFC 7534
	"198.18.0.0/15",   // benchmarking, RFC 2544
	"198.51.100.0/24", // documentation, RFC 5737
	"203.0.113.0/24",  // documentation, RFC 5737
	"224.0.0.0/4",     // multicast, RFC 5771
	"240.0.0.0/4",     // reserved and broadcast, RFC 1112 and RFC 919

	"2001::/23",         // protocol assignments, RFC 2928, with Teredo, RFC 4380
	"2001:db8::/32",     // documentation, RFC 3849
	"2002::/16",         // 6to4, RFC 3056
	"2620:4f:8000::/48", // AS112, RFC 7534
	"3fff::/20",         // documentation, RFC 9637
)

var private = prefixes(
	"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", // RFC 1918
	"100.64.0.0/10", // carrier-grade NAT, RFC 6598
	"127.0.0.0/8",   // loopback, RFC 1122
	"::1/128",       // loopback, RFC 4291
	"fc00::/7",      // unique local, RFC 4193
)

// Of IPv6, only global unicast is public. That leaves out the mapped, link-local
// and multicast ranges (RFC 4291) and NAT64 (RFC 6052, RFC 8215).
var public = prefixes("0.0.0.0/0", "2000::/3")

// Classify returns the class of ip. One that is invalid or has a zone is Special.
func Classify(ip netip.Addr) Class {
	switch {
	case Within(special, ip):
		return Special
	case Within(private, ip):
		return Private
	case Within(public, ip):
		return Public
	}
	return Special
}

// Within reports whether any of the ranges holds ip.
func Within(ranges []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
}

func prefixes(texts ...string) []netip.Prefix {
	ranges := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		ranges[i] = netip.MustParsePrefix(text)
	}
	return ranges
}
