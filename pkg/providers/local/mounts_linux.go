package local

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ownPaths are those beside reserved that a snapshot may not be mounted at, in or above.
var ownPaths = strings.Fields("/home /tmp /var/tmp /var/run /run /dev /sys /etc /usr /bin /sbin /lib /lib32 /lib64 /libx32 /node_modules")

// checkMounts refuses a mount that would hide something of the sandbox's, or lie where a job could redirect it.
func checkMounts(mounts []providers.Mount, v *view) error {
	if len(mounts) > wire.MaxMounts {
		return wire.Errorf(wire.CodeInvalidRequest, "a sandbox can have at most %d mounts", wire.MaxMounts)
	}
	taken := slices.Concat(reserved, ownPaths)
	for _, share := range v.shares {
		taken = append(taken, share.Target)
	}
	for _, m := range mounts {
		if !filepath.IsAbs(m.Path) || m.Path != filepath.Clean(m.Path) {
			return wire.Errorf(wire.CodeInvalidRequest, "the mount's path %.200q must be absolute and plain, as /data is", m.Path)
		}
		if i := slices.IndexFunc(taken, func(own string) bool { return contains(own, m.Path) || contains(m.Path, own) }); i >= 0 {
			return wire.Errorf(wire.CodeInvalidRequest, "a mount at %.200q would collide with the sandbox's %s; choose another path", m.Path, taken[i])
		}
		taken = append(taken, m.Path)
	}
	return nil
}
