package registry

import (
	"encoding/json"
	"io"
	"mime"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxLinkBytes bounds what an index says of one file.
const maxLinkBytes = 16 << 10

// A project is Python's index of a package. It is written out afresh in either
// form, so a client sees no link that we did not.
type project struct {
	name  string
	files []projectFile
}

type projectFile struct {
	release
	link link
}

// A link is an entry of PEP 691's "files".
type link struct {
	Filename       string            `json:"filename"`
	URL            string            `json:"url"`
	Hashes         map[string]string `json:"hashes"`
	RequiresPython string            `json:"requires-python,omitempty"`
	Size           int64             `json:"size,omitempty"`
	UploadTime     string            `json:"upload-time,omitempty"`
	// Yanked is a bool or a reason.
	Yanked json.RawMessage `json:"yanked,omitempty"`
	// Metadata is a bool or hashes.
	Metadata json.RawMessage `json:"core-metadata,omitempty"`
}

func parseProject(name string, doc document) (*project, error) {
	p := &project{name: name}
	switch doc.mediaType {
	case simpleJSON, "application/json":
		return p, p.readJSON(doc)
	case simpleHTML, "text/html":
		return p, p.readHTML(doc)
	}
	return nil, unusable("its type is %.60q", doc.mediaType)
}

func (p *project) readJSON(doc document) error {
	return scanObject(doc.body, func(s *scanner, key string) error {
		if key != "files" {
			return s.skip()
		}
		p.files = nil
		return s.container('[', func() error {
			entry, _, err := s.value()
			var l link
			if len(entry) <= maxLinkBytes && json.Unmarshal(entry, &l) == nil {
				p.add(doc.url, l)
			}
			return err
		})
	})
}

// add leaves out a link that is unusable, or that leads to another project's file.
func (p *project) add(base *url.URL, l link) {
	const maxHashes = 16
	u := resolve(base, l.URL)
	if u == nil || len(l.Hashes) > maxHashes {
		return
	}
	file := targetOf(u)
	claims := readFilename(file.filename())
	at := slices.IndexFunc(claims, func(c claim) bool { return c.name == p.name })
	if at < 0 {
		return
	}
	if l.Hashes == nil {
		l.Hashes = map[string]string{}
	}
	if algorithm, digest, ok := strings.Cut(u.Fragment, "="); ok && isHashName(algorithm) {
		l.Hashes[algorithm] = digest
	}
	u.Fragment = ""
	l.Filename, l.URL = file.filename(), u.String()
	p.files = append(p.files, projectFile{release{file: file, version: claims[at].version, published: parseDate(l.UploadTime)}, l})
}

// addDates fills in those that are missing.
func (p *project) addDates(byFilename map[string]time.Time) {
	for i, f := range p.files {
		if f.published.IsZero() {
			p.files[i].published = byFilename[f.link.Filename]
		}
	}
}

func (p *project) releases() []release {
	releases := make([]release, len(p.files))
	for i, f := range p.files {
		releases[i] = f.release
	}
	return releases
}

// render judges each file by its own date: a wheel can be added to an old release.
func (p *project) render(w io.Writer, q query) (string, error) {
	links := []link{}
	for _, f := range p.files {
		if !q.permits(f.release) {
			continue
		}
		f.link.UploadTime = ""
		if !f.published.IsZero() {
			f.link.UploadTime = f.published.UTC().Format("2006-01-02T15:04:05.000000Z")
		}
		links = append(links, f.link)
	}
	contentType := negotiate(q.accept)
	if contentType != simpleJSON {
		renderHTML(w, links)
		return contentType, nil
	}
	// Later versions of the API promise fields that an HTML index cannot supply.
	return contentType, json.NewEncoder(w).Encode(map[string]any{"meta": map[string]string{"api-version": "1.0"}, "name": p.name, "files": links})
}

// negotiate returns the form that the client likes best, or else plain HTML.
func negotiate(accept string) string {
	best, bestQuality := "text/html", 0.0
	for offer := range strings.SplitSeq(accept, ",") {
		mediaType, params, _ := mime.ParseMediaType(offer)
		mediaType = strings.Replace(mediaType, ".latest+", ".v1+", 1)
		quality, err := strconv.ParseFloat(params["q"], 64)
		if err != nil {
			quality = 1
		}
		if quality > bestQuality && slices.Contains([]string{simpleJSON, simpleHTML, "text/html"}, mediaType) {
			best, bestQuality = mediaType, quality
		}
	}
	return best
}
