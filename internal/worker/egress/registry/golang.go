package registry

import (
	"regexp"
	"strings"

	"golang.org/x/mod/module"
)

// goLatest is the part of a page that stands for @latest. No version can be spelt so.
const goLatest = "/latest"

// goChecksums matches a checksum database's paths, on its own host or beneath a proxy. A module's path has a dot in its first element, so it never does.
var goChecksums = regexp.MustCompile(`^(?:sumdb/[^/]+/)?(?:supported|latest|lookup/[^@]+@v[^/@]+|tile/\d+/(?:\d+|data)/[x\d/]+(?:\.p/\d+)?)$`)

// golang is the protocol of Go's module proxies.
type golang struct{}

func (golang) sample() string { return "" }

func (golang) isService(path string) bool { return goChecksums.MatchString(path) }

func (golang) page(path string) (page, bool) {
	name, file, ok := splitGoPath(path)
	switch file {
	case "latest":
		return page{name: name, part: goLatest}, ok
	case "v/list":
		return page{name: name}, ok
	}
	revision, isInfo := goVersionOf(file, ".info")
	p := page{name: name, part: revision}
	if isGoVersion(revision) {
		p.version = revision
	}
	return p, ok && isInfo
}

// claims takes only full versions. A proxy might serve any for a branch's name, and the go command never asks for one.
func (golang) claims(q query, t target) ([]claim, error) {
	rest, owned := t.beneath(q.root)
	name, file, ok := splitGoPath(rest)
	if !owned || !ok || t.query != "" {
		return nil, nil
	}
	for _, suffix := range []string{".zip", ".mod"} {
		if version, ok := goVersionOf(file, suffix); ok && isGoVersion(version) {
			q.name = name
			isMod := suffix == ".mod"
			return []claim{{page: page{name: name, part: version, version: version}, file: goZip(q, version), certain: true, metadata: isMod, forGraph: isMod}}, nil
		}
	}
	return nil, nil
}

func (golang) load(q query) (index, error) {
	switch q.part {
	case "":
		return loadGoList(q)
	case goLatest:
		return loadGoLatest(q)
	}
	return loadGoInfo(q, q.part)
}

// splitGoPath returns the module before the @, and what follows that.
func splitGoPath(path string) (name, file string, ok bool) {
	escaped, file, found := strings.Cut(path, "/@")
	name, err := module.UnescapePath(escaped)
	return name, file, found && err == nil
}

// goVersionOf reads v/VERSION and a suffix. The version may be a branch or a commit.
func goVersionOf(file, suffix string) (string, bool) {
	file, hasPrefix := strings.CutPrefix(file, "v/")
	file, hasSuffix := strings.CutSuffix(file, suffix)
	version, err := module.UnescapeVersion(file)
	return version, hasPrefix && hasSuffix && err == nil && len(version) <= maxVersionBytes
}

func isGoVersion(version string) bool {
	return version != "" && len(version) <= maxVersionBytes && module.CanonicalVersion(version) == version
}

// goPath is the inverse of splitGoPath, for a name that is known to be valid.
func goPath(name, file string) string {
	name, _ = module.EscapePath(name)
	return name + "/@" + file
}

// goFile is the inverse of goVersionOf, for a version that is known to be valid.
func goFile(version, suffix string) string {
	version, _ = module.EscapeVersion(version)
	return "v/" + version + suffix
}

func goZip(q query, version string) target {
	return target{host: q.root.Host, path: q.root.Path + goPath(q.name, goFile(version, ".zip"))}
}
