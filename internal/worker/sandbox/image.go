package sandbox

import (
	"cmp"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// CheckImage refuses a request that names another image than the session's sandbox has, or that
// would start a program in one that the profile has stopped permitting. sandbox may be nil.
func CheckImage(sandbox *queue.SandboxRecord, p *profile.Profile, r *wire.ExecutionRequest) *wire.Error {
	if sandbox == nil || p == nil {
		return nil
	}
	has := sandbox.Image()
	if has.Chosen && r.Op.RunsCode() && !guard.PermitsImage(p.Public.Images, has.Named) {
		return wire.Errorf(wire.CodePermissionDenied, "the policy of profile %q no longer permits the session's image %s; "+
			"its files can still be fetched, and the session destroyed", p.Config.Name, has.Named)
	}
	if r.Image == "" {
		return nil
	}
	named, _ := guard.NormaliseImage(r.Image) // the guard has done so too
	switch {
	case has.Pinned == "":
		return wire.Errorf(wire.CodeInvalidRequest, "the session was made with no image, and cannot change to %s; use another session, or destroy this one", named)
	case named != has.Named && named != has.Pinned:
		return wire.Errorf(wire.CodeInvalidRequest, "the session keeps the image that it was made with, %s, and cannot change to %s; "+
			"use another session, or destroy this one", has.Named, named)
	}
	return nil
}

// imageToOpen returns the Ref.Image of a sandbox, which is nil if it has yet to be made. has is the image that it is pinned to.
func imageToOpen(sandbox *queue.SandboxRecord, has queue.Image, need Need) (string, error) {
	image := has.Pinned
	if sandbox == nil {
		image = cmp.Or(image, need.Source.Image)
	}
	if image == "" && (sandbox != nil || need.Source.Snapshot != "") { // Resolve has judged a snapshot
		return "", nil
	}
	return image, checkImageSupport(image, need.Request.Profile)
}

// checkImageSupport refuses an image, or the lack of one, that a profile could not make a sandbox with.
func checkImageSupport(image string, p *profile.Profile) error {
	switch can := p.Public.Capabilities; {
	case image != "" && !can.Images:
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the session has the image %s, and the provider of profile %q cannot run one", image, p.Config.Name)
	case image == "" && can.DefaultImage == "" && can.WritableRoot:
		return wire.Errorf(wire.CodeInvalidRequest, "the profile %q has a writable root and no image of its own, so a session's first request must name an image", p.Config.Name)
	}
	return nil
}

// imageOpened returns what to record of the image of a sandbox that has just been opened. fresh says that no session has had it.
func imageOpened(before *queue.SandboxRecord, has queue.Image, need Need, info providers.Info, fresh bool) queue.Image {
	switch own := need.Request.Profile.Public.Capabilities.DefaultImage; {
	case has.Pinned != "":
		return has
	case before == nil && need.Source.Image != "":
		return queue.Image{Named: need.Source.Image, Pinned: info.Image, Chosen: true}
	case fresh && own != "":
		return queue.Image{Named: own, Pinned: info.Image}
	}
	return queue.Image{Named: info.Image, Pinned: info.Image} // a volume whose record was lost knows no more
}
