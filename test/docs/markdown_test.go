package docs

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A page is a Markdown file, taken apart.
type page struct {
	path   string // from the repository's root
	blocks []block
	prose  string // with an empty line for each of a block
}

type block struct {
	line       int
	kind, text string
	notRun     bool
}

// files lists the repository's files with an ending, less what was fetched or built.
func files(t testing.TB, ending string) (paths []string) {
	t.Helper()
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".tools", "bin", "node_modules", "testdata"}, entry.Name()) && path != root:
			return filepath.SkipDir
		case strings.HasSuffix(path, ending):
			paths = append(paths, strings.TrimPrefix(path, root+"/"))
		}
		return nil
	}))
	if len(paths) == 0 {
		t.Fatalf("found no %s file under %s", ending, root)
	}
	return paths
}

func pages(t testing.TB) (all []page) {
	t.Helper()
	for _, path := range files(t, ".md") {
		all = append(all, parsePage(path, read(t, path)))
	}
	return all
}

var (
	fenceLine  = regexp.MustCompile("^([ >]*)(```+|~~~+) *([^`]*)$")
	notRunLine = regexp.MustCompile(`^ *<!-- not run: .+ -->$`)
)

// parsePage takes an indented block for one of the kind text.
func parsePage(path, text string) page {
	p, lines := page{path: path}, strings.Split(text, "\n")
	prose := make([]string, len(lines))
	for i := 0; i < len(lines); i++ {
		b := block{line: i + 1, kind: "text", notRun: i > 0 && notRunLine.MatchString(lines[i-1])}
		if fence := fenceLine.FindStringSubmatch(lines[i]); fence != nil {
			indent, marks := fence[1], fence[2]
			for i++; i < len(lines) && strings.TrimSpace(lines[i]) != strings.TrimSpace(indent+marks); i++ {
				b.text += strings.TrimPrefix(lines[i], indent) + "\n"
			}
			if b.kind = fence[3]; i == len(lines) {
				b.kind = "unclosed"
			}
		} else if strings.HasPrefix(lines[i], "    ") && i > 0 && lines[i-1] == "" {
			for ; i < len(lines) && strings.HasPrefix(lines[i], "    "); i++ {
				b.text += lines[i][4:] + "\n"
			}
			i--
		} else {
			prose[i] = lines[i]
			continue
		}
		p.blocks = append(p.blocks, b)
	}
	p.prose = strings.Join(prose, "\n")
	return p
}

var codeSpan = regexp.MustCompile("`([^`]+)`")

// spans returns the inline code.
func (p page) spans() (spans []string) {
	for _, match := range codeSpan.FindAllStringSubmatch(p.prose, -1) {
		spans = append(spans, strings.ReplaceAll(match[1], "\n", " "))
	}
	return spans
}
