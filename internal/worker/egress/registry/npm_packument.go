package registry

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/mod/semver"
)

// A packument is npm's index of a package. Fields that the rules do not touch pass unread.
type packument struct {
	fields, versions, times, tags object
	files                         []release
}

func parsePackument(q query, doc document) (*packument, error) {
	fields, err := parseDocument(doc.body)
	if err != nil {
		return nil, err
	}
	p := &packument{fields: fields}
	for key, field := range map[string]*object{"versions": &p.versions, "time": &p.times, "dist-tags": &p.tags} {
		if *field, err = parseObject(fields[key]); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(p.versions, func(version string, _ []byte) bool { return len(version) > maxVersionBytes })
	// These go last, so that one version cannot lend its date to another's usual URL.
	var elsewhere []release
	for _, version := range slices.Sorted(maps.Keys(p.versions)) {
		usual := release{file: usualTarball(q.root, q.name, version), version: version, published: p.published(version)}
		p.files = append(p.files, usual)
		if u := resolve(doc.url, tarballLink(p.versions[version])); u != nil && targetOf(u) != usual.file {
			elsewhere = append(elsewhere, release{file: targetOf(u), version: version, published: usual.published})
		}
	}
	p.files = append(p.files, elsewhere...)
	return p, nil
}

// tarballLink returns dist.tarball, or nothing if the manifest is malformed.
func tarballLink(manifest []byte) string {
	fields, _ := parseObject(manifest)
	dist, _ := parseObject(fields["dist"])
	return parseString(dist["tarball"])
}

func (p *packument) published(version string) time.Time {
	return parseDate(parseString(p.times[version]))
}

func (p *packument) releases() []release { return p.files }

func (p *packument) render(_ string, keep func(time.Time) bool) (string, []byte, error) {
	fields, versions, times, tags := maps.Clone(p.fields), maps.Clone(p.versions), maps.Clone(p.times), maps.Clone(p.tags)
	for version := range p.versions {
		if !keep(p.published(version)) {
			delete(versions, version)
			delete(times, version)
		}
	}
	maps.DeleteFunc(tags, func(_ string, version []byte) bool { return versions[parseString(version)] == nil })
	if tags["latest"] == nil && p.tags["latest"] != nil {
		if version := newestStable(versions); version != "" {
			tags["latest"] = encodeString(version)
		}
	}
	for key, field := range map[string]object{"versions": versions, "time": times, "dist-tags": tags} {
		if fields[key] != nil {
			fields[key] = field.encode()
		}
	}
	return "application/json", fields.encode(), nil
}

func newestStable(versions object) (newest string) {
	for version := range versions {
		// An invalid version, such as the empty one, is less than any valid one.
		if semver.Prerelease("v"+version) == "" && semver.Compare("v"+version, "v"+newest) > 0 {
			newest = version
		}
	}
	return newest
}
