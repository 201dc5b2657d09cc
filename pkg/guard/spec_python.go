package guard

import (
	"bytes"
	"errors"
	"slices"
	"strings"
)

// Versions and their clauses, from PEP 440.
const (
	pyEpoch   = `v?(?:\d+!)?`
	pyRelease = `\d+(?:\.\d+)*`
	pyPre     = `(?:[-_.]?(?:alpha|a|beta|b|preview|pre|c|rc)[-_.]?\d*)?`
	pyPost    = `(?:-\d+|[-_.]?(?:post|rev|r)[-_.]?\d*)?`
	pyDev     = `(?:[-_.]?dev[-_.]?\d*)?`
	pyLocal   = `(?:\+[a-z0-9]+(?:[-_.][a-z0-9]+)*)?`
	pyPublic  = pyEpoch + pyRelease + pyPre + pyPost + pyDev

	// === may take any text by the PEP, a path included; here it takes a version.
	pyClause = `(?:===|==|!=)` + pyPublic + pyLocal +
		`|(?:==|!=)` + pyEpoch + pyRelease + `\.\*` +
		`|~=` + pyEpoch + `\d+\.` + pyRelease + pyPre + pyPost + pyDev +
		`|[<>]=?` + pyPublic

	pyName = `[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?`
)

var (
	isPythonName    = whole(pyName)
	isPythonVersion = whole(`(?i)` + pyPublic + pyLocal)
	isPythonExtras  = whole(separated(pyName, `,`))
	isPythonClauses = whole(`(?i)` + separated(pyClause, `,`))

	pythonArchives = []string{
		".zip", ".whl", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tlz", ".tar.lz", ".tar.lzma",
	}
)

// parsePython reads a PEP 508 requirement that has no marker and no URL:
// name[extras]clauses.
func parsePython(text string) (string, error) {
	if strings.ContainsAny(text, `/\@:`) {
		return "", errors.New("a slash, '@' or ':' makes it a path or a URL; write a version as name==1.2.3")
	}
	if strings.Contains(text, ";") {
		return "", errors.New("environment markers are not accepted in a spec; `submit install -r FILE` takes them")
	}
	if isRequirementsFile(text) {
		return "", errors.New("it is named like a file; write a package of that name with '-' for the dot")
	}
	name, rest := cutPython(text)
	if !isPythonName(name) {
		return "", errors.New("it does not start with a valid name, followed by nothing, [extras] or a comparison such as ==")
	}
	if after, ok := strings.CutPrefix(rest, "["); ok {
		var extras string
		if extras, rest, ok = strings.Cut(after, "]"); !ok || !isPythonExtras(extras) {
			return "", errors.New("its extras are not a list of names in brackets")
		}
	}
	clauses := rest
	if strings.HasPrefix(rest, "(") && strings.HasSuffix(rest, ")") {
		clauses = rest[1 : len(rest)-1]
	}
	if rest != "" && !isPythonClauses(clauses) {
		return "", errors.New("its version is not a list of PEP 440 comparisons")
	}
	// pip looks at the end of the whole string, less its extras, before it parses anything.
	if isPythonArchive(name) || isPythonArchive(rest) {
		return "", errArchive
	}
	return foldPython(name), nil
}

func isPythonArchive(s string) bool {
	s = strings.ToLower(s)
	return slices.ContainsFunc(pythonArchives, func(suffix string) bool { return strings.HasSuffix(s, suffix) })
}

// foldPython gives the PEP 503 form: lower case, and one '-' for each run of '-', '_' and '.'.
func foldPython(name string) string {
	folded := make([]byte, 0, len(name))
	for _, b := range []byte(strings.ToLower(name)) {
		if b == '_' || b == '.' {
			b = '-'
		}
		if b != '-' || !bytes.HasSuffix(folded, []byte("-")) {
			folded = append(folded, b)
		}
	}
	return string(folded)
}
