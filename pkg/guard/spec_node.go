package guard

import (
	"errors"
	"strings"
)

const (
	// No part of a name, and no tag, starts with a dot: npm would read a folder.
	nodeWord = `[A-Za-z0-9_][A-Za-z0-9._-]*`
	// After an @, a hyphen cannot be taken for an option's.
	nodeScopedWord = `[A-Za-z0-9_-][A-Za-z0-9._-]*`

	nodeNumber  = `\d{1,15}`
	nodeLabels  = `[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*`
	nodeVersion = nodeNumber + `\.` + nodeNumber + `\.` + nodeNumber + `(?:-` + nodeLabels + `)?(?:\+` + nodeLabels + `)?`
	// Only wildcards may follow a wildcard.
	nodePartial = `(?:` + nodeNumber + `|[xX*])(?:\.[xX*]){0,2}|` + nodeNumber + `\.` + nodeNumber + `(?:\.[xX*])?`

	maxNodeName = 214
)

var (
	hasNodeNameForm = whole(`[A-Za-z0-9][A-Za-z0-9._-]*|@` + nodeScopedWord + `/` + nodeScopedWord)
	isNodeRange     = whole(separated(`(?:[\^~=]|[<>]=?)?v?(?:`+nodeVersion+`|`+nodePartial+`)`, `\|\|`))
	isNodeTag       = whole(nodeWord)
	// Some versions of npm take any character between "tar" and "gz".
	isNodeArchive = whole(`(?i).*\.(?:tgz|tar|tar.gz)`)
)

// parseNode reads name, or name@ and a semver range or a tag.
func parseNode(text string) (string, error) {
	name, version, versioned := text, "", false
	if i := strings.LastIndexByte(text, '@'); i > 0 {
		name, version, versioned = text[:i], text[i+1:], true
	}
	switch {
	case strings.Contains(text, ":"):
		return "", errors.New("a ':' makes it a URL, an alias or a path")
	case isNodeArchive(text), isNodeArchive(name):
		return "", errArchive
	case !isNodeName(name):
		return "", errors.New("it does not start with name or @scope/name, followed by nothing or @version")
	case versioned && !isNodeRange(version) && !isNodeTag(version):
		return "", errors.New("its version is neither a semver range nor a tag")
	}
	return name, nil
}

func isNodeName(name string) bool {
	reserved := strings.EqualFold(name, "node_modules") || strings.EqualFold(name, "favicon.ico")
	return len(name) <= maxNodeName && hasNodeNameForm(name) && !reserved
}
