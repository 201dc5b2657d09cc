package capacity

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

func TestSemaphore_ServesTenantsInTurnAndTheirAgentsInTurn(t *testing.T) {
	g := NewSemaphore(1)
	inside := g.Request(Party{})
	waiting := map[*Permit]string{}
	for _, name := range strings.Fields("a/x/1 a/x/2 a/x/3 a/x/gone a/y/1 b/z/1 b/z/2") {
		who := strings.Split(name, "/")
		if p := g.Request(Party{who[0], who[1]}); who[2] == "gone" {
			p.Release()
		} else {
			waiting[p] = name
		}
	}
	var order []string
	for range len(waiting) {
		inside.Release()
		for p, name := range waiting {
			if event.Closed(p.granted) {
				inside, order = p, append(order, name)
				delete(waiting, p)
			}
		}
		order = append(order, "|")
	}
	if got, want := strings.Join(order, ""), "a/x/1|b/z/1|a/y/1|b/z/2|a/x/2|a/x/3|"; got != want {
		t.Errorf("the order is %s, want %s", got, want)
	}
}
