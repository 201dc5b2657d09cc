package registry

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
	"golang.org/x/sync/errgroup"
)

// A list has no dates: each costs a request, and some modules have thousands of versions.
const (
	goDatesAtOnce = 16
	maxGoDates    = 1024
)

// A goList is a module's versions, lowest first.
type goList []release

func loadGoList(q query) (goList, error) {
	doc, err := q.fetch(below(q.root, goPath(q.name, "v/list")), "text/plain", maxValueBytes)
	if err != nil {
		return nil, err
	}
	var versions []string
	err = eachLine(doc.body, func(line []byte, _ span) {
		if version := strings.Fields(string(line))[0]; isGoVersion(version) {
			versions = append(versions, version)
		}
	})
	if err != nil {
		return nil, err
	}
	semver.Sort(versions)
	var list goList
	for _, version := range slices.Compact(versions) {
		list = append(list, release{file: goZip(q, version), version: version})
	}
	if q.needDates {
		return list.withDates(q)
	}
	return list, nil
}

// withDates asks for dates from the highest version down, until it has a stable one that is permitted.
// Lower ones stay listed, and are judged when they are asked for.
func (l goList) withDates(q query) (goList, error) {
	for end := len(l); end > 0; end -= goDatesAtOnce {
		if len(l)-end >= maxGoDates {
			return l[end:], nil
		}
		start := max(0, end-goDatesAtOnce)
		var group errgroup.Group
		for i := start; i < end; i++ {
			group.Go(func() error {
				info, err := loadGoInfo(q, l[i].version)
				if isDeclined(err) { // proxies list versions that they will not serve
					return nil
				}
				l[i].published = info.published
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(l[start:end], func(r release) bool { return isGoStable(r) && q.permits(r) }) {
			for i := range start {
				l[i].dateDeferred = true
			}
			break
		}
	}
	return l, nil
}

// isGoStable reports whether @latest prefers a release to the other kinds.
func isGoStable(r release) bool {
	return semver.Prerelease(r.version) == "" && semver.Build(r.version) == ""
}

func (l goList) releases() []release { return l }

func (l goList) render(w io.Writer, q query) (string, error) {
	for _, r := range l {
		if q.permits(r) {
			fmt.Fprintln(w, r.version)
		}
	}
	return plainText, nil
}

// A goInfo is what a proxy says of one version.
type goInfo struct {
	release
	origin json.RawMessage
}

// loadGoInfo resolves a version, a branch or a commit.
func loadGoInfo(q query, revision string) (goInfo, error) {
	info, err := fetchGoInfo(q, goFile(revision, ".info"))
	// The go command asks for a version that is wrong for the path, to learn the right one.
	if err == nil && isGoVersion(revision) && module.Check(q.name, revision) == nil && info.version != revision {
		return goInfo{}, unusable("it describes %s in place of %s", info.version, revision)
	}
	return info, err
}

// loadGoLatest falls back on the list's best version if the proxy's choice is withheld.
func loadGoLatest(q query) (goInfo, error) {
	latest, err := fetchGoInfo(q, "latest")
	if err != nil || q.permits(latest.release) {
		return latest, err
	}
	list, err := loadGoList(q)
	if err != nil && !isDeclined(err) {
		return goInfo{}, err
	}
	list = slices.DeleteFunc(list, func(r release) bool { return !q.permits(r) })
	if slices.ContainsFunc(list, isGoStable) {
		list = slices.DeleteFunc(list, func(r release) bool { return !isGoStable(r) })
	}
	if len(list) == 0 {
		return latest, nil
	}
	return loadGoInfo(q, list[len(list)-1].version)
}

func fetchGoInfo(q query, file string) (goInfo, error) {
	doc, err := q.fetch(below(q.root, goPath(q.name, file)), "application/json", maxSmallBytes)
	if err != nil {
		return goInfo{}, err
	}
	var fields struct {
		Version, Time string
		Origin        json.RawMessage
	}
	if json.NewDecoder(doc.body).Decode(&fields) != nil || !isGoVersion(fields.Version) {
		return goInfo{}, unusable("it does not describe a module's version")
	}
	published := parseDate(fields.Time)
	if published.IsZero() {
		published, _ = module.PseudoVersionTime(fields.Version)
	}
	return goInfo{release{file: goZip(q, fields.Version), version: fields.Version, published: published}, fields.Origin}, nil
}

func (i goInfo) releases() []release { return []release{i.release} }

func (i goInfo) render(w io.Writer, _ query) (string, error) {
	fields := map[string]any{"Version": i.version}
	if !i.published.IsZero() {
		fields["Time"] = i.published
	}
	if i.origin != nil {
		fields["Origin"] = i.origin
	}
	return "application/json", json.NewEncoder(w).Encode(fields)
}
