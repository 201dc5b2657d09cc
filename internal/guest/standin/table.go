// Package standin lets programs that know nothing of a proxy reach the broker. A
// resolver gives each allowed name an address that stands in for it, and the
// kernel redirects connections to those addresses to one listener of the guest's.
package standin

import (
	"container/list"
	"net/netip"
	"sync"
)

// MaxNames is how many names have a stand-in at once.
const MaxNames = 8192

var (
	// Range holds the stand-ins and the resolver. It is part of the loopback network, so it needs no route.
	Range = netip.MustParsePrefix("127.64.0.0/10")
	// ResolverAddress is where programs send their queries. Nothing is bound to it, so that jobs can have port 53.
	ResolverAddress = netip.MustParseAddrPort("127.64.0.1:53")
	// ListenAddress is where redirected queries and connections arrive. It has the proxy's port, which jobs lack already.
	ListenAddress = netip.AddrPortFrom(ResolverAddress.Addr(), 61128)
)

// ResolvConf is the content of a sandbox's /etc/resolv.conf.
var ResolvConf = "nameserver " + ResolverAddress.Addr().String() + "\n"

// A Table holds the stand-ins that have been handed out. Past MaxNames it forgets the name that has gone unused
// for longest. That name's address is not given to another until all of Range has been used, so a program that
// has kept it is refused, and not led to another host. The zero Table is empty, and safe for concurrent use.
type Table struct {
	mu        sync.Mutex
	byName    map[string]*list.Element
	byAddress map[netip.Addr]*list.Element
	byUse     list.List // of entry, the latest first
	last      netip.Addr
}

type entry struct {
	name    string
	address netip.Addr
}

// Address returns the stand-in of a name, and hands one out if it has none.
func (t *Table) Address(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.byName[name]; known != nil {
		return t.use(known).address
	}
	if t.byName == nil {
		t.byName, t.byAddress = map[string]*list.Element{}, map[netip.Addr]*list.Element{}
	}
	if t.byUse.Len() == MaxNames {
		oldest, _ := t.byUse.Remove(t.byUse.Back()).(entry)
		delete(t.byName, oldest.name)
		delete(t.byAddress, oldest.address)
	}
	address := t.nextFree()
	added := t.byUse.PushFront(entry{name, address})
	t.byName[name], t.byAddress[address] = added, added
	return address
}

// Name returns the name that an address stands in for, if any.
func (t *Table) Name(address netip.Addr) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.byAddress[address]
	if known == nil {
		return "", false
	}
	return t.use(known).name, true
}

func (t *Table) use(element *list.Element) entry {
	t.byUse.MoveToFront(element)
	e, _ := element.Value.(entry)
	return e
}

func (t *Table) nextFree() netip.Addr {
	for {
		t.last = t.last.Next()
		if !Range.Contains(t.last) {
			t.last = ResolverAddress.Addr().Next()
		}
		if t.byAddress[t.last] == nil {
			return t.last
		}
	}
}
