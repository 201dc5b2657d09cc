package standin

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestTable_PastItsBoundForgetsTheLongestUnusedAndNeverItsAddress(t *testing.T) {
	t.Parallel()
	var table Table
	used, unused := table.Address("used.test"), table.Address("unused.test")
	for i := range 3 * MaxNames {
		address := table.Address(fmt.Sprint(i, ".test"))
		if !Range.Contains(address) || address == unused || address == ResolverAddress.Addr() {
			t.Fatalf("name %d got %v", i, address)
		}
		if name, _ := table.Name(used); name != "used.test" {
			t.Fatalf("after %d names, %v stands for %q", i, used, name)
		}
	}
	if name, known := table.Name(unused); known {
		t.Errorf("%v still stands for %q", unused, name)
	}
	if len(table.byName) != MaxNames || len(table.byAddress) != MaxNames {
		t.Errorf("it holds %d names and %d addresses, want %d", len(table.byName), len(table.byAddress), MaxNames)
	}
}

func TestTable_AtTheEndOfTheRangeSkipsWhatIsInUse(t *testing.T) {
	t.Parallel()
	var table Table
	first := table.Address("first.test")
	table.last = netip.MustParseAddr("127.127.255.255")
	if got := table.Address("next.test"); got != first.Next() {
		t.Errorf("got %v, want the address after %v", got, first)
	}
}
