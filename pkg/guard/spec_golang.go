package guard

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

var isCommitHash = whole(`[0-9a-f]{7,40}`)

// parseGo reads path@version. Without a version, go would look in the current folder.
func parseGo(text string) (string, error) {
	name, version, _ := strings.Cut(text, "@")
	switch {
	case !isGoPath(name):
		return "", errors.New("it does not start with a package path whose first element is a host name")
	case version != "latest" && !semver.IsValid(version) && !isCommitHash(version):
		return "", errors.New("it does not end in @latest, a version such as @v1.2.3, or @ and a commit hash")
	}
	return name, nil
}

func isGoPath(name string) bool {
	host, _, _ := strings.Cut(name, "/")
	isFile := name == host && strings.HasSuffix(name, ".go")
	isWildcard := strings.Contains(name, "...") // it could take in a denied package
	return module.CheckPath(host) == nil && module.CheckImportPath(name) == nil && !isFile && !isWildcard
}

// foldGo drops letter case, which the large code hosts ignore, and the suffix
// with which a path may name its repository's version control system.
func foldGo(name string) string {
	elements := strings.Split(strings.ToLower(name), "/")
	for i, element := range elements {
		if ext := path.Ext(element); i > 0 && slices.Contains([]string{".bzr", ".fossil", ".git", ".hg", ".svn"}, ext) {
			elements[i] = strings.TrimSuffix(element, ext)
		}
	}
	return strings.Join(elements, "/")
}
