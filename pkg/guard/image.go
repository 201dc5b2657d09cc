package guard

import (
	_ "crypto/sha256" // a digest is valid only if its hash is linked
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// NormaliseImage returns a reference with its registry, and with either a tag or a digest.
// A digest decides what is pulled, so a tag beside it is dropped and can satisfy no pattern.
func NormaliseImage(image string) (string, error) {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return "", wire.Errorf(wire.CodeInvalidRequest, "%.200q is not an image's reference (%.100v); write [REGISTRY/]NAME[:TAG] or [REGISTRY/]NAME@sha256:DIGEST", image, err)
	}
	return named.String(), nil
}

// CheckImagePattern refuses an entry of policy.images that could match no reference.
func CheckImagePattern(pattern string) error {
	whole := normalisePattern(pattern)
	if name, digest, pinned := strings.Cut(whole, "@"); pinned {
		if hasTag(name) {
			return errors.New("it matches no image, since a digest replaces the tag; write NAME@sha256:DIGEST")
		}
		if strings.Contains(digest, "*") {
			whole = name
		}
	}
	if _, err := NormaliseImage(strings.ReplaceAll(whole, "*", "0")); err != nil {
		return errors.New("it matches no image; write a reference with no scheme, in which * stands for any text, as in registry.example.com/tasks/*")
	}
	return nil
}

// normalisePattern completes a pattern as NormaliseImage does a reference, but adds no tag.
func normalisePattern(pattern string) string {
	if pattern == "*" {
		return "*/*"
	}
	host, path, hasHost := strings.Cut(pattern, "/")
	if !hasHost || !strings.ContainsAny(host, ".:*") && host != "localhost" && host == strings.ToLower(host) {
		host, path = "docker.io", pattern
	}
	if host == "index.docker.io" {
		host = "docker.io"
	}
	if host == "docker.io" && !strings.Contains(path, "/") && path != "*" {
		path = "library/" + path
	}
	return host + "/" + path
}

func hasTag(name string) bool { return strings.Contains(name[strings.LastIndex(name, "/")+1:], ":") }

// PermitsImage reports whether any pattern matches a normalised reference.
func PermitsImage(patterns []string, image string) bool {
	matches := func(pattern, text string) bool { return glob(strings.Split(pattern, "*")).matches(text) }
	host, path, _ := strings.Cut(image, "/")
	name := path
	if i := strings.IndexAny(path, ":@"); i >= 0 {
		name = path[:i]
	}
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// The registry is matched apart, or *.example.com/* would permit elsewhere.net/a.example.com/b.
		hosts, paths, _ := strings.Cut(normalisePattern(pattern), "/")
		return matches(hosts, host) && (matches(paths, name) || strings.ContainsAny(paths, ":@") && matches(paths, path))
	})
}

func checkImage(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	if r.Image == "" {
		return nil
	}
	image, err := NormaliseImage(r.Image)
	switch {
	case err != nil:
		return wire.AsError(err, wire.CodeInvalidRequest)
	case !PermitsImage(profile.Images, image):
		return denied("%s does not permit the image %s (images: %s)", titleOf(profile), image, list(profile.Images))
	case !profile.Capabilities.Images:
		return unsupported("the %s provider of profile %q cannot give a session an image of its own", profile.Type, profile.Name)
	}
	return nil
}

// checkUser leaves a writable root that the provider cannot give to the worker, which knows what is lacking.
func checkUser(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	switch {
	case r.As == "", profile.WritableRoot:
		return nil
	case !profile.Capabilities.Images:
		return unsupported("the %s provider of profile %q cannot choose the user that a job runs as", profile.Type, profile.Name)
	case r.As == "agent", r.As == "1000": // who it runs as anyway
		return nil
	}
	return denied("%s does not permit running as %.40q: without writable_root, jobs run as agent", titleOf(profile), r.As)
}

func titleOf(profile *wire.Profile) string {
	return fmt.Sprintf("the policy of profile %q", profile.Name)
}
