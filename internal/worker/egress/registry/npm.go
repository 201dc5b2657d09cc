package registry

import (
	"net/url"
	"path"
	"regexp"
	"strings"
)

const (
	npmAbbreviated = "application/vnd.npm.install-v1+json"

	npmBareName   = `[A-Za-z0-9][\w.-]*`
	npmScopedName = `@\w[\w.-]*/\w[\w.-]*`
	npmAnyName    = npmBareName + `|` + npmScopedName
	npmVersion    = `\d+\.\d+\.\d+[\w.+-]*`
)

var (
	npmName = regexp.MustCompile(`^(?:` + npmAnyName + `)$`)

	npmTarball = regexp.MustCompile(`^(` + npmAnyName + `)/-/(.+)\.tgz$`)
	npmSemver  = regexp.MustCompile(`^` + npmVersion + `$`)
	// Where other layouts put the name.
	npmNameHints = []*regexp.Regexp{
		regexp.MustCompile(`/(` + npmScopedName + `)/`),
		regexp.MustCompile(`/(` + npmBareName + `?)-` + npmVersion + `\.tgz$`),
	}
)

// npm is the protocol of npm's registries, where an index is called a packument.
type npm struct{}

func (npm) indexName(path string) (string, bool) {
	return path, len(path) <= maxNameBytes && npmName.MatchString(path)
}

func (n npm) claims(src *source, t target) []claim {
	if rest, ok := src.relative(t); ok && t.query == "" {
		if name, version, ok := parseTarballPath(rest); ok {
			return []claim{{name: name, version: version, file: usualTarball(src.root, name, version), certain: true}}
		}
	}
	for _, hint := range npmNameHints {
		if m := hint.FindStringSubmatch(t.path); m != nil {
			if name, ok := n.indexName(m[1]); ok {
				return []claim{{name: name, file: t}}
			}
		}
	}
	return nil
}

// parseTarballPath reads NAME/-/NAME-VERSION.tgz, where both names must agree.
// Some registries repeat the scope in the second.
func parseTarballPath(rest string) (name, version string, ok bool) {
	m := npmTarball.FindStringSubmatch(rest)
	if m == nil || len(m[1]) > maxNameBytes {
		return "", "", false
	}
	name = m[1]
	if version, ok = strings.CutPrefix(m[2], name+"-"); !ok {
		version, ok = strings.CutPrefix(m[2], path.Base(name)+"-")
	}
	return name, version, ok && len(version) <= maxVersionBytes && npmSemver.MatchString(version)
}

// usualTarball is where npm looks when a lock file or a mirror names another registry.
func usualTarball(root *url.URL, name, version string) target {
	return target{host: root.Host, path: root.Path + name + "/-/" + path.Base(name) + "-" + version + ".tgz"}
}

func (npm) load(q query, fetch fetcher) (index, error) {
	u := *q.root
	u.Path += q.name
	u.RawPath = q.root.EscapedPath() + strings.Replace(q.name, "/", "%2f", 1)
	// Only the full packument has dates, and a client can always use it.
	accept := "application/json"
	if !q.needDates && strings.Contains(q.accept, npmAbbreviated) {
		accept = npmAbbreviated + ", application/json; q=0.8"
	}
	doc, err := fetch(&u, accept)
	if err != nil {
		return nil, err
	}
	return parsePackument(q, doc)
}
