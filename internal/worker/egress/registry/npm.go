package registry

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
)

const (
	npmAbbreviated = "application/vnd.npm.install-v1+json"

	npmBareName   = `(?:[A-Za-z0-9]|-[\w.-])[\w.-]*`
	npmScopedName = `@[\w.-]+/[\w.-]+`
	npmAnyName    = npmBareName + `|` + npmScopedName
	// npmTags is the part of a page that stands for the list of tags. No tag can be spelt so.
	npmTags = "/dist-tags"

	npmVersion = `\d+\.\d+\.\d+[\w.+-]*`
)

var (
	npmPage     = regexp.MustCompile(`^(` + npmAnyName + `)(?:/(\w[\w.+-]*))?/?$`)
	npmTagsPage = regexp.MustCompile(`^-/package/(` + npmAnyName + `)(` + npmTags + `)$`)
	npmService  = regexp.MustCompile(`^-/(?:ping|whoami|npm/v1/keys|npm/v1/attestations/(?:` + npmAnyName + `)@` + npmVersion + `)$`)

	npmTarball = regexp.MustCompile(`^(` + npmAnyName + `)/-/(.+)\.tgz$`)
	npmSemver  = regexp.MustCompile(`^` + npmVersion + `$`)
	// Where other layouts put the name.
	npmNameHints = []*regexp.Regexp{
		regexp.MustCompile(`/(` + npmScopedName + `)/`),
		regexp.MustCompile(`/(` + npmBareName + `?)-(?P<version>` + npmVersion + `)\.tgz$`),
	}
)

// npm is the protocol of npm's registries, where an index is called a packument.
type npm struct{}

func (npm) sample() string { return "ms" }

func (npm) isService(path string) bool { return npmService.MatchString(path) }

func isNPMAudit(method, path string) bool {
	return method == http.MethodPost && strings.HasPrefix(path, "-/npm/v1/security/")
}

// page reads NAME, NAME/VERSION, NAME/TAG and the path of a package's tags.
func (npm) page(path string) (page, bool) {
	for _, form := range []*regexp.Regexp{npmPage, npmTagsPage} {
		if m := form.FindStringSubmatch(path); m != nil && !strings.HasSuffix(m[2], ".tgz") {
			return page{name: m[1], part: m[2]}, len(m[1]) <= maxNameBytes
		}
	}
	return page{}, false
}

func (npm) claims(q query, t target) ([]claim, error) {
	if rest, ok := t.beneath(q.root); ok && t.query == "" {
		if name, version, ok := parseTarballPath(rest); ok {
			return []claim{{page: page{name: name, version: version}, file: usualTarball(q.root, name, version), certain: true}}, nil
		}
	}
	for _, hint := range npmNameHints {
		if m := hint.FindStringSubmatch(t.path); m != nil && len(m[1]) <= maxNameBytes {
			c := claim{page: page{name: m[1]}, file: t}
			if at := hint.SubexpIndex("version"); at >= 0 && len(m[at]) <= maxVersionBytes {
				c.version = m[at]
			}
			return []claim{c}, nil
		}
	}
	return nil, nil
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

func (npm) load(q query) (index, error) {
	u := *q.root
	u.Path += q.name
	u.RawPath = q.root.EscapedPath() + strings.Replace(q.name, "/", "%2f", 1)
	// Only the full packument has dates, and a client can always use it.
	accept := "application/json"
	if !q.needDates && q.part == "" && strings.Contains(q.accept, npmAbbreviated) {
		accept = npmAbbreviated + ", application/json; q=0.8"
	}
	doc, err := q.fetch(&u, accept, maxIndexBytes)
	if err != nil {
		return nil, err
	}
	p, err := parsePackument(q, doc)
	if err == nil && q.part != "" && q.part != npmTags {
		err = p.narrow(q)
	}
	return p, err
}
