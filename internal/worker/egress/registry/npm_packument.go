package registry

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"

	"golang.org/x/mod/semver"
)

// A packument is npm's index of a package. Fields that the rules do not touch pass unread.
type packument struct {
	document    *io.SectionReader
	fields      map[string]span
	versions    map[string]*manifest
	times, tags object
}

// A manifest is what a packument says of one version.
type manifest struct {
	release
	at         span
	elsewhere  target // its tarball, if that is not at the usual URL
	deprecated bool
}

func parsePackument(q query, doc document) (*packument, error) {
	p := &packument{document: doc.body, fields: map[string]span{}}
	err := scanObject(doc.body, func(s *scanner, key string) error {
		if len(key) > maxNameBytes {
			return s.skip()
		}
		if key == "versions" {
			p.fields[key], p.versions = span{}, map[string]*manifest{}
			return s.members(func(version string) error {
				text, at, err := s.value()
				if version != "" && len(version) <= maxVersionBytes {
					p.versions[version] = parseManifest(q, doc, version, text, at)
				}
				return err
			})
		}
		text, at, err := s.value()
		p.fields[key] = at
		if field := map[string]*object{"time": &p.times, "dist-tags": &p.tags}[key]; field != nil && err == nil {
			*field, err = parseObject(bytes.Clone(text))
		}
		return err
	})
	for version, m := range p.versions {
		m.published = parseDate(parseString(p.times[version]))
	}
	return p, err
}

func parseManifest(q query, doc document, version string, text []byte, at span) *manifest {
	fields, _ := parseObject(text)
	dist, _ := parseObject(fields["dist"])
	m := &manifest{release: release{file: usualTarball(q.root, q.name, version), version: version}, at: at}
	m.deprecated = parseString(fields["deprecated"]) != "" || string(fields["deprecated"]) == "true"
	if u := resolve(doc.url, parseString(dist["tarball"])); u != nil && targetOf(u) != m.file {
		m.elsewhere = targetOf(u)
	}
	return m
}

// narrow leaves only the version that a tag or a version stands for. If that is withheld, so is all that is left.
func (p *packument) narrow(q query) error {
	version := q.part
	if _, ok := p.versions[version]; !ok {
		version = cmp.Or(parseString(p.tagsUnder(q)[q.part]), parseString(p.tags[q.part]))
	}
	m, ok := p.versions[version]
	if !ok {
		return &statusError{code: http.StatusNotFound}
	}
	p.versions = map[string]*manifest{version: m}
	return nil
}

func (p *packument) releases() []release {
	// Those elsewhere go last, so that one version cannot lend its date to another's usual URL.
	usual, elsewhere := make([]release, 0, len(p.versions)), []release(nil)
	for _, version := range slices.Sorted(maps.Keys(p.versions)) {
		m := p.versions[version]
		usual = append(usual, m.release)
		if m.elsewhere != (target{}) {
			elsewhere = append(elsewhere, release{file: m.elsewhere, version: version, published: m.published})
		}
	}
	return append(usual, elsewhere...)
}

func (p *packument) render(w io.Writer, q query) (string, error) {
	kept := slices.DeleteFunc(slices.Sorted(maps.Keys(p.versions)), func(version string) bool { return !q.permits(p.versions[version].release) })
	out := newSplicer(w, p.document)
	switch q.part {
	case "":
		p.write(out, q, kept)
	case npmTags:
		out.text(string(p.tagsUnder(q).encode()))
	default:
		for _, version := range kept { // narrow has left one
			out.copy(p.versions[version].at)
		}
	}
	return "application/json", out.err
}

func (p *packument) write(out *splicer, q query, kept []string) {
	out.object(slices.Sorted(maps.Keys(p.fields)), func(key string) {
		switch key {
		case "versions":
			out.object(kept, func(version string) { out.copy(p.versions[version].at) })
		case "dist-tags":
			out.text(string(p.tagsUnder(q).encode()))
		case "time":
			times := maps.Clone(p.times)
			maps.DeleteFunc(times, func(version string, _ []byte) bool {
				m, listed := p.versions[version]
				return listed && !q.permits(m.release)
			})
			out.text(string(times.encode()))
		default:
			out.copy(p.fields[key])
		}
	})
}

// tagsUnder drops the tags of withheld versions, but moves latest.
func (p *packument) tagsUnder(q query) object {
	tags := maps.Clone(p.tags)
	maps.DeleteFunc(tags, func(_ string, version []byte) bool {
		m, listed := p.versions[parseString(version)]
		return !listed || !q.permits(m.release)
	})
	if tags["latest"] == nil && p.tags["latest"] != nil {
		if version := p.bestBelow(q, parseString(p.tags["latest"])); version != "" {
			tags["latest"] = encodeString(version)
		}
	}
	return tags
}

// bestBelow returns the highest permitted version that is not above limit, or nothing: a higher one is not
// meant for everyone yet. It prefers one that is not deprecated, and takes a prerelease only if limit is one.
func (p *packument) bestBelow(q query, limit string) string {
	var best *manifest
	for version, m := range p.versions {
		stable := semver.Prerelease("v"+version) == ""
		if !semver.IsValid("v"+version) || compareNPM(version, limit) > 0 || !stable && semver.Prerelease("v"+limit) == "" || !q.permits(m.release) {
			continue
		}
		if best == nil || best.deprecated && !m.deprecated || best.deprecated == m.deprecated && compareNPM(version, best.version) > 0 {
			best = m
		}
	}
	if best == nil {
		return ""
	}
	return best.version
}

func compareNPM(a, b string) int { return semver.Compare("v"+a, "v"+b) }
