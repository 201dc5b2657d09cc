package address_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

func wantClass(t *testing.T, ip netip.Addr, want address.Class) {
	t.Helper()
	if got := address.Classify(ip); got != want {
		t.Errorf("Classify(%v) = %v, want %v", ip, got, want)
	}
}

func TestClassify_OnBothSidesOfEachRange(t *testing.T) {
	t.Parallel()
	const special, private, public = address.Special, address.Private, address.Public
	for _, c := range []struct {
		ranges          string
		inside, outside address.Class
	}{
		{"10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.168.0.0/16", private, public},
		{"::1/128 fc00::/7", private, special},
		{"0.0.0.0/8 168.63.129.16/32 169.254.0.0/16 192.0.0.0/24 192.0.2.0/24 192.31.196.0/24 192.52.193.0/24", special, public},
		{"192.88.99.0/24 192.175.48.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3", special, public},
		{"2001::/23 2001:db8::/32 2002::/16 2620:4f:8000::/48 3fff::/20", special, public},
		{"100.100.100.200/32 fd00:ec2::/32 fd20:ce::254/128 fd00:c1::a9fe:a9fe/128 fd00:a9fe:a9fe::1/128 fd00:42::42/128", special, private},
		{"2000::/3", public, special},
		{"fe80::/10 fec0::/10 ff00::/8 64:ff9b:1::/48", special, special},
	} {
		for text := range strings.FieldsSeq(c.ranges) {
			prefix := netip.MustParsePrefix(text)
			bytes := prefix.Addr().AsSlice()
			for bit := prefix.Bits(); bit < 8*len(bytes); bit++ {
				bytes[bit/8] |= 0x80 >> (bit % 8)
			}
			last, _ := netip.AddrFromSlice(bytes)
			wantClass(t, prefix.Addr(), c.inside)
			wantClass(t, last, c.inside)
			for _, neighbour := range []netip.Addr{prefix.Addr().Prev(), last.Next()} {
				if neighbour.IsValid() {
					wantClass(t, neighbour, c.outside)
				}
			}
		}
	}
}

func TestClassify_RefusesIPv4InAnyIPv6Form(t *testing.T) {
	t.Parallel()
	// Mapped, compatible, translated, NAT64, 6to4 and Teredo.
	for form := range strings.FieldsSeq("::ffff:X ::X ::ffff:0:X 64:ff9b::X 2002:X:: 2001:0:X::") {
		for ipv4 := range strings.FieldsSeq("a9fe:a9fe 7f00:1 a00:1 b00:1") {
			wantClass(t, netip.MustParseAddr(strings.Replace(form, "X", ipv4, 1)), address.Special)
		}
	}
	wantClass(t, netip.MustParseAddr("2600::1%eth0"), address.Special)
	wantClass(t, netip.Addr{}, address.Special)
}

func TestParse_GivesEachHostOneSpelling(t *testing.T) {
	t.Parallel()
	for want, spellings := range map[string]string{
		"api.test":       "api.test API.Test. api.test:443 api.test:0443",
		"127.0.0.1":      "127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 0X7F.1.",
		"[2600::1]:8443": "[2600:0:0::0001]:8443",
		"": ". :443 a..test a.test: a.test:0 a.test:65536 a.test:+1 u@a.test a.test/x *.test \u212a.test ::1 [a.test] [1.2.3.4] " +
			"[fe80::1%eth0] 256.0.0.1 1.2.3.4.5 08.0.0.1 a.1 0b1.1 " + strings.Repeat("a", 64) + ".test",
	} {
		for text := range strings.FieldsSeq(spellings) {
			if got, err := address.Parse(text); (err != nil) != (want == "") || err == nil && got.String() != want {
				t.Errorf("Parse(%q) = %v, %v, want %q", text, got, err, want)
			}
		}
	}
}
