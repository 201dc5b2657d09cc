package queue

import (
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Stranded reports whether a sandbox keeps files that none of some workers would serve,
// since its profile has been renamed or removed, or has another scope or type.
func (s *SandboxRecord) Stranded(adverts []*wire.Advert) bool {
	if s == nil || s.Mode == wire.PerCall || s.Attached || s.Tenure.Over(time.Now()) {
		return false
	}
	if i := slices.IndexFunc(adverts, func(a *wire.Advert) bool { return a.Node == s.Node }); i >= 0 {
		adverts = adverts[i : i+1] // no other can reach it
	}
	return !slices.ContainsFunc(adverts, func(a *wire.Advert) bool {
		p := a.Profile(s.Profile)
		return p != nil && p.Scope == s.Mode && p.Type == s.Type && !p.Capabilities.Attached
	})
}

// Adverts returns those of the live workers, as far as this one knows.
func (n *Node) Adverts() (adverts []*wire.Advert) {
	for _, m := range n.members.live() {
		adverts = append(adverts, m.advert)
	}
	return adverts
}
