package registry

import (
	"io"
	"path"
	"regexp"
	"strings"
)

const (
	cargoConfig = "config.json"

	crateName    = `[A-Za-z0-9_][\w-]{0,63}`
	crateVersion = `\d+\.\d+\.\d+(?:[-+][A-Za-z0-9.+-]+)?`
	crateHash    = `[0-9a-fA-F]{64}`
)

var (
	isCrateName    = regexp.MustCompile(`^` + crateName + `$`).MatchString
	isCrateVersion = regexp.MustCompile(`^` + crateVersion + `$`).MatchString
)

// cargo is the protocol of a sparse index.
type cargo struct{}

func (cargo) sample() string { return "itoa" }

func (cargo) isService(path string) bool { return path == cargoConfig }

func (cargo) page(rest string) (page, bool) {
	name := path.Base(rest)
	return page{name: name}, isCrateName(name) && rest == cratePath(name)
}

// cratePrefix is the folder of a crate's index, in the case of its name.
func cratePrefix(name string) string {
	switch len(name) {
	case 1:
		return "1"
	case 2:
		return "2"
	case 3:
		return "3/" + name[:1]
	}
	return name[:2] + "/" + name[2:4]
}

func cratePath(name string) string { return strings.ToLower(cratePrefix(name) + "/" + name) }

func (cargo) claims(q query, t target) ([]claim, error) {
	dl, err := loadCrateTemplate(q)
	if isMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	name, version, ok := dl.match(t)
	if !ok {
		return nil, nil
	}
	return []claim{{page: page{name: strings.ToLower(name), version: version}, file: t}}, nil
}

// A crate is cargo's index of a package: a line of JSON for each version.
type crate struct {
	document *io.SectionReader
	files    []release
	lines    []span // one for each of files
}

// load leaves out a line that is malformed, as cargo does, or that is about another crate.
func (cargo) load(q query) (index, error) {
	dl, err := loadCrateTemplate(q)
	if err != nil {
		return nil, err
	}
	doc, err := q.fetch(below(q.root, cratePath(q.name)), "text/plain", maxIndexBytes)
	if err != nil {
		return nil, err
	}
	c := &crate{document: doc.body}
	return c, eachLine(doc.body, func(line []byte, at span) {
		fields, _ := parseDocument(line)
		name, version := parseString(fields["name"]), parseString(fields["vers"])
		if !isCrateName(name) || !strings.EqualFold(name, q.name) || len(version) > maxVersionBytes || !isCrateVersion(version) {
			return
		}
		if file, ok := dl.expand(name, version, parseString(fields["cksum"])); ok {
			c.files = append(c.files, release{file: file, version: version, published: parseDate(parseString(fields["pubtime"]))})
			c.lines = append(c.lines, at)
		}
	})
}

func (c *crate) releases() []release { return c.files }

func (c *crate) render(w io.Writer, q query) (string, error) {
	out := newSplicer(w, c.document)
	for i, r := range c.files {
		if q.permits(r) {
			out.copy(c.lines[i])
			out.text("\n")
		}
	}
	return plainText, out.err
}
