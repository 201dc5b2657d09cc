package standin

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// kernelTimeout leaves time to load modules on a busy host.
const kernelTimeout = 10 * time.Second

// addRules does what nft would with this:
//
//	chain redirect { type nat hook output priority dstnat
//		ip daddr 127.64.0.0/10 meta l4proto tcp dnat to 127.64.0.1:61128
//		ip daddr 127.64.0.1 udp dport 53 dnat to 127.64.0.1:61128
//	}
//	chain untracked { type filter hook output priority raw
//		ip daddr != 127.64.0.0/10 ip saddr != 127.64.0.0/10 notrack
//	}
//
// The second chain keeps the sandbox's own traffic out of the kernel's table of connections, which a load test would fill.
func addRules() error {
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		return socket.SetDeadline(time.Now().Add(kernelTimeout))
	}))
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseLasting() }()
	// A kernel without nf_tables answers a whole batch with one error, and Flush would wait for one for each message.
	if _, err := conn.ListTablesOfFamily(nftables.TableFamilyIPv4); err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Name: "sandyard", Family: nftables.TableFamilyIPv4})
	conn.FlushTable(table) // each worker that takes a container over adds them again
	addChain := func(name string, kind nftables.ChainType, priority *nftables.ChainPriority, rules ...[]expr.Any) {
		chain := conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: nftables.ChainHookOutput, Priority: priority})
		for _, rule := range rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
		}
	}
	resolver := netip.PrefixFrom(ResolverAddress.Addr(), 32)
	addChain("redirect", nftables.ChainTypeNAT, nftables.ChainPriorityNATDest,
		slices.Concat(matchAddress(destination, expr.CmpOpEq, Range), matchProtocol(unix.IPPROTO_TCP), sendTo(ListenAddress)),
		slices.Concat(matchAddress(destination, expr.CmpOpEq, resolver), matchProtocol(unix.IPPROTO_UDP), matchPort(ResolverAddress.Port()), sendTo(ListenAddress)))
	addChain("untracked", nftables.ChainTypeFilter, nftables.ChainPriorityRaw,
		slices.Concat(matchAddress(destination, expr.CmpOpNeq, Range), matchAddress(source, expr.CmpOpNeq, Range), []expr.Any{&expr.Notrack{}}))
	return conn.Flush()
}

// Where an IPv4 header has its addresses.
const source, destination = 12, 16

func matchAddress(offset uint32, op expr.CmpOp, prefix netip.Prefix) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: net.CIDRMask(prefix.Bits(), 32), Xor: make([]byte, 4)},
		&expr.Cmp{Register: 1, Op: op, Data: prefix.Addr().AsSlice()},
	}
}

func matchProtocol(protocol byte) []expr.Any {
	return []expr.Any{&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO}, &expr.Cmp{Register: 1, Data: []byte{protocol}}}
}

func matchPort(port uint16) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
	}
}

func sendTo(to netip.AddrPort) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
	}
}

// Destination returns the address that a redirected connection was made to.
func Destination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	var option *unix.IPv6Mreq // which has room for a sockaddr_in: the family, the port and the address
	closed := raw.Control(func(fd uintptr) { option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := errors.Join(closed, err); err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(option.Multiaddr[4:8])), binary.BigEndian.Uint16(option.Multiaddr[2:])), nil
}
