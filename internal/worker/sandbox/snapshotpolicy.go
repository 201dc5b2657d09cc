package sandbox

import (
	"runtime"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// These rules keep a snapshot from widening a policy.

// imageFor returns the image that a snapshot runs in under a profile. The zero Image leaves that to the profile.
func imageFor(s *snapshot.Record, p *profile.Profile) (queue.Image, error) {
	if err := checkRunnable(s.Content, p); err != nil {
		return queue.Image{}, err
	}
	image, can := queue.Image{Named: s.ImageNamed, Pinned: s.Image, Chosen: true}, p.Public.Capabilities
	switch {
	case s.Image == "":
		return queue.Image{}, nil
	case can.DefaultImage == s.ImageNamed, can.DefaultImage == s.Image:
		return queue.Image{Named: can.DefaultImage, Pinned: s.Image}, nil
	case !needsItsImage(s) && s.Provider != p.Config.Type: // each back end has its own way to give a sandbox programs
		return queue.Image{}, nil
	case guard.PermitsImage(p.Public.Images, s.ImageNamed):
	case guard.PermitsImage(p.Public.Images, s.Image):
		image.Named = s.Image
	default:
		return queue.Image{}, wire.Errorf(wire.CodePermissionDenied,
			"the policy of profile %q does not permit the snapshot's image %s (images); trying again will not help", p.Config.Name, s.ImageNamed)
	}
	return image, checkImageSupport(image.Pinned, p)
}

// needsItsImage is false if the image is only the one that a profile gave its sessions, and is unchanged.
func needsItsImage(s *snapshot.Record) bool {
	return s.Image != "" && (s.ImageChosen || len(s.Tree.Root) > 0)
}

// needsOf returns what placement must heed for a sandbox that is to start from a snapshot.
func needsOf(s *snapshot.Record, p *profile.Profile) queue.Needs {
	return queue.NeedsOf(s.Architecture, &p.Public, len(s.Tree.Root) > 0, s.Image)
}

// checkRunnable refuses a snapshot whose files this worker could not, or may not, give to a sandbox.
func checkRunnable(s snapshot.Content, p *profile.Profile) error {
	switch {
	case s.Architecture != "" && s.Architecture != runtime.GOARCH:
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the snapshot was made for %.40s, and the session's worker runs on %s", s.Architecture, runtime.GOARCH)
	case len(s.Tree.Root) > 0 && !p.Public.WritableRoot:
		return wire.Errorf(wire.CodePermissionDenied,
			"the snapshot holds changes to a root file system, which the policy of profile %q does not permit (writable_root); trying again will not help", p.Config.Name)
	case len(s.Tree.Root) > 0 && s.Image == "" && s.Provider != p.Config.Type:
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the snapshot holds changes to an image that only its own back end, %.40s, can find", s.Provider)
	}
	return nil
}

// checkConfinement keeps the files of a narrowed session from one that can reach other hosts. terms may be nil.
func checkConfinement(s *snapshot.Record, terms *wire.Terms) error {
	if s.Network == nil || terms != nil && Within(*terms, *s.Network) {
		return nil
	}
	return wire.Errorf(wire.CodePermissionDenied, "the snapshot is of a session with a narrowed network, so only a sandbox "+
		"that is created with the same hosts, or with none, may have its files; trying again will not help")
}
