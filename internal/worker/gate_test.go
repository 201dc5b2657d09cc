package worker

import (
	"strings"
	"testing"
)

func TestGateServesTenantsInTurnAndTheirAgentsInTurn(t *testing.T) {
	g := gate{limit: 1}
	inside := g.ask(party{})
	waiting := map[*pass]string{}
	for _, name := range strings.Fields("a/x/1 a/x/2 a/x/3 a/x/gone a/y/1 b/z/1 b/z/2") {
		who := strings.Split(name, "/")
		if p := g.ask(party{who[0], who[1]}); who[2] == "gone" {
			p.leave()
		} else {
			waiting[p] = name
		}
	}
	var order []string
	for range len(waiting) {
		inside.leave()
		for p, name := range waiting {
			if closed(p.granted) {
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
