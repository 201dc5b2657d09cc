package providertest

import (
	"fmt"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ImageBackend describes the local provider with an image, for this user of this machine.
func ImageBackend(bin, image string, writableRoot bool) Backend {
	b := HostBackend(bin, "local")
	b.Block, b.Claims = fmt.Sprintf("image: %q", image), LocalClaims()
	b.WritableRoot, b.Claims.WritableRoot = writableRoot, writableRoot
	if writableRoot && !hosttest.HasCgroups() {
		b.Claims.Enforces = slices.DeleteFunc(b.Claims.Enforces, func(limit wire.Limit) bool { return limit == wire.LimitPids })
	}
	return b
}
