package registry

import (
	"net/url"
	"regexp"
	"strings"
)

// crateMarkers maps each marker that dl may hold to the expression for what replaces it.
var crateMarkers = map[string]string{
	"{crate}":           `(?P<name>` + crateName + `)`,
	"{version}":         `(?P<version>` + crateVersion + `)`,
	"{prefix}":          `[\w/-]{1,5}`,
	"{lowerprefix}":     `[\w/-]{1,5}`,
	"{sha256-checksum}": crateHash,
}

var (
	crateMarker = regexp.MustCompile(`\{(?:crate|version|prefix|lowerprefix|sha256-checksum)\}`)
	isCrateHash = regexp.MustCompile(`^` + crateHash + `$`).MatchString
)

// A crateTemplate is the dl of a cargo registry's config.json: the URL of a crate, with markers in its path and its query.
type crateTemplate target

func loadCrateTemplate(q query) (crateTemplate, error) {
	data, err := q.settings(below(q.root, cargoConfig))
	if err != nil {
		return crateTemplate{}, err
	}
	fields, _ := parseDocument(data)
	dl := parseString(fields["dl"])
	if !crateMarker.MatchString(dl) {
		dl += "/{crate}/{version}/download"
	}
	u := resolve(&url.URL{}, dl)
	if u == nil {
		return crateTemplate{}, unusable("the dl of its %s is not a URL with a fixed host", cargoConfig)
	}
	q.link(hostOf(u))
	return crateTemplate(targetOf(u)), nil
}

// expand returns the URL of one release. It reports false if that needs a checksum, and this is none.
func (dl crateTemplate) expand(name, version, checksum string) (target, bool) {
	values := map[string]string{
		"{crate}": name, "{version}": version, "{sha256-checksum}": checksum,
		"{prefix}": cratePrefix(name), "{lowerprefix}": strings.ToLower(cratePrefix(name)),
	}
	ok := true
	fill := func(text string) string {
		return crateMarker.ReplaceAllStringFunc(text, func(marker string) string {
			if marker == "{sha256-checksum}" && !isCrateHash(checksum) {
				ok = false
				return ""
			}
			return values[marker]
		})
	}
	file := target{host: dl.host, path: fill(dl.path), query: fill(dl.query)}
	return file, ok && len(file.path)+len(file.query) <= maxURLBytes
}

// match reports whether t has the template's shape. A name or a version that it has no marker for is empty.
func (dl crateTemplate) match(t target) (name, version string, ok bool) {
	if t.host != dl.host {
		return "", "", false
	}
	expression := regexp.QuoteMeta(dl.path + "?" + dl.query)
	for marker, value := range crateMarkers {
		expression = strings.ReplaceAll(expression, regexp.QuoteMeta(marker), value)
	}
	shape, err := regexp.Compile("^" + expression + "$")
	if err != nil {
		return "", "", false
	}
	m := shape.FindStringSubmatch(t.path + "?" + t.query)
	if m == nil {
		return "", "", false
	}
	group := func(name string) string {
		if i := shape.SubexpIndex(name); i >= 0 {
			return m[i]
		}
		return ""
	}
	return group("name"), group("version"), true
}
