package registry

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	simpleJSON = "application/vnd.pypi.simple.v1+json"
	simpleHTML = "application/vnd.pypi.simple.v1+html"

	// maxClaims bounds the indexes that one download can make us fetch from a registry.
	maxClaims = 4
)

var (
	pythonName       = regexp.MustCompile(`^[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?$`)
	pythonSeparators = regexp.MustCompile(`[-_.]+`)
	pythonVersion    = regexp.MustCompile(`^v?\d[\w.!+-]*$`)
	pythonArchive    = regexp.MustCompile(`(?i)^(.+?)\.(whl|zip|tgz|tbz|txz|tar|tar\.(?:gz|bz2|xz))$`)
)

// python is the simple repository API: PEPs 503, 658, 691 and 700.
type python struct{}

func (python) sample() string { return "six" }

func (python) isService(string) bool { return false }

// page takes a name with no slash after it too, unless it is that of a file: some indexes keep those beside their pages.
func (python) page(path string) (page, bool) {
	name, ok := normalisePython(strings.TrimSuffix(path, "/"))
	return page{name: name}, ok && readFilename(strings.TrimSuffix(path, ".metadata")) == nil
}

func normalisePython(name string) (string, bool) {
	if len(name) > maxNameBytes || !pythonName.MatchString(name) {
		return "", false
	}
	return pythonSeparators.ReplaceAllString(strings.ToLower(name), "-"), true
}

// claims goes by the file's own name, never by the folders above it.
func (python) claims(_ query, t target) ([]claim, error) {
	var metadata bool
	t.path, metadata = strings.CutSuffix(t.path, ".metadata")
	claims := readFilename(t.filename())
	for i := range claims {
		claims[i].file, claims[i].metadata = t, metadata
	}
	return claims, nil
}

// readFilename returns each way to read a name and a version in that of a file.
// A wheel has one. An old source archive, such as a-2-1.0.zip, may have several.
func readFilename(filename string) []claim {
	m := pythonArchive.FindStringSubmatch(filename)
	if m == nil || len(filename) > maxNameBytes+maxVersionBytes {
		return nil
	}
	parts := strings.Split(m[1], "-")
	if strings.EqualFold(m[2], "whl") {
		parts = parts[:min(len(parts), 2)]
	}
	var claims []claim
	for i := len(parts) - 1; i > 0 && len(claims) < maxClaims; i-- {
		name, ok := normalisePython(strings.Join(parts[:i], "-"))
		if version := strings.Join(parts[i:], "-"); ok && pythonVersion.MatchString(version) {
			claims = append(claims, claim{page: page{name: name, version: version}})
		}
	}
	return claims
}

func (python) load(q query) (index, error) {
	doc, err := q.fetch(q.root.JoinPath(q.name+"/"), simpleJSON+", "+simpleHTML+"; q=0.2, text/html; q=0.1", maxIndexBytes)
	if err != nil {
		return nil, err
	}
	p, err := parseProject(q.name, doc)
	if err != nil {
		return nil, err
	}
	if q.needDates && slices.ContainsFunc(p.files, func(f projectFile) bool { return f.published.IsZero() }) {
		dates, err := fetchLegacyDates(q)
		if err != nil {
			return nil, err
		}
		p.addDates(dates)
	}
	return p, nil
}

// fetchLegacyDates asks the JSON API that lies beside the index. A registry may
// well have none, but a transient failure must not be taken for a lack of dates.
func fetchLegacyDates(q query) (map[string]time.Time, error) {
	doc, err := q.fetch(q.root.JoinPath("..", "pypi", q.name, "json"), "application/json", maxIndexBytes)
	if isDeclined(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return parseLegacyDates(doc.body), nil
}

// parseLegacyDates returns the dates that it can find, by file name.
func parseLegacyDates(r io.Reader) map[string]time.Time {
	dates := map[string]time.Time{}
	_ = scanObject(r, func(s *scanner, key string) error {
		if key != "releases" {
			return s.skip()
		}
		return s.members(func(string) error {
			list, _, err := s.value()
			files, _ := parseArray(list)
			for _, value := range files {
				file, _ := parseObject(value)
				for _, key := range []string{"upload_time", "upload_time_iso_8601"} {
					if date := parseDate(parseString(file[key])); !date.IsZero() && len(dates) < maxEntries {
						dates[parseString(file["filename"])] = date
					}
				}
			}
			return err
		})
	})
	return dates
}
