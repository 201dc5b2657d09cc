package container

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// KeyImage is the label or annotation that holds a session's own image. A sandbox of the profile's image has none.
const KeyImage = "sandyard.dev/image"

// SessionSite describes a sandbox of a session's own image. Its root is read-only, and it shows no path of the host.
func SessionSite(settings providers.Settings) program.Site { return imageSite(settings, false) }

// WritableSite describes a sandbox with a writable root, in the session's image or the profile's.
func WritableSite(settings providers.Settings) program.Site { return imageSite(settings, true) }

func imageSite(settings providers.Settings, writable bool) program.Site {
	settings.WritableRoot = writable
	site := program.ImageSite(settings)
	site.Shared = nil
	return site
}

// Capabilities returns what a profile's sandboxes can run, given the site of its own image.
func Capabilities(settings providers.Settings, own program.Site) wire.Capabilities {
	if settings.SessionImages {
		own.Toolchain = own.With(SessionSite(settings).Toolchain)
	}
	can := own.Capabilities()
	can.Images = true
	return can
}

// Source returns the reference that an engine pulls for a normalised one: that in the registry's mirror, if it has one.
func Source(settings providers.Settings, image string) string {
	registry, rest, _ := strings.Cut(image, "/")
	return strings.TrimSuffix(cmp.Or(settings.Images.Mirrors[registry], registry), "/") + "/" + rest
}

// Repository returns a normalised reference without its tag or digest.
func Repository(image string) string {
	name, _, _ := strings.Cut(image, "@")
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		return name[:colon]
	}
	return name
}

// IsPinned reports whether a reference has a digest.
func IsPinned(image string) bool { return strings.Contains(image, "@") }

// Engines pass on a registry's answer only as text.
var (
	refusedLogin = regexp.MustCompile(`(?i)unauthorized|403 forbidden|denied: |access denied|no basic auth credentials|authorization failed|authentication required`)
	noPlatform   = regexp.MustCompile(`(?i)no match(ing manifest)? for |cannot be used on this platform`)
	noImage      = regexp.MustCompile(`(?i)manifest unknown|name unknown|: not found|404 not found`)
	urlQuery     = regexp.MustCompile(`(://[^?\s]*)\?[^"\s]*`)
)

// PullError gives a code to what an engine said of a session's image that it could not pull. logins names the key that holds those.
func PullError(image, said, logins string) *wire.Error {
	code, why := wire.CodeProviderUnavailable, urlQuery.ReplaceAllString(said, "$1") // a query may be signed
	switch said = strings.ReplaceAll(why, image, ""); {                              // a name may hold any word
	case refusedLogin.MatchString(said):
		code, why = wire.CodePermissionDenied, "the registry refused the login, or wants one that "+logins+" lacks; some registries also say this of a name that does not exist"
	case noPlatform.MatchString(said):
		code, why = wire.CodeCapabilityUnsupported, "it is not built for Linux on the engine's processor"
	case noImage.MatchString(said):
		code, why = wire.CodeNotFound, "it was not found in its registry"
	}
	return wire.Errorf(code, "cannot pull the image %s: %.600s", image, why)
}
