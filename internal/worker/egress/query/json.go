package query

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
)

// maxStringBytes is enough for a name, a version range or a URL.
const maxStringBytes = 1024

var (
	packageName    = regexp.MustCompile(`^[\w@/.~!*'()+ -]{1,214}$`)
	packageVersion = regexp.MustCompile(`^[!-~]{0,256}$`)
)

// isVersionList reports whether body maps packages to their versions, as npm's bulk audit does.
func isVersionList(body []byte) bool {
	return isObject(body, func(name string, value json.RawMessage) bool {
		var versions []string
		return packageName.MatchString(name) && json.Unmarshal(value, &versions) == nil &&
			!slices.ContainsFunc(versions, func(version string) bool { return !packageVersion.MatchString(version) })
	})
}

// The members of a lock file's tree, which older npm, Yarn and pnpm send to be audited.
var treeMembers = []string{
	"name", "version", "lockfileVersion", "requires", "dependencies", "packages", "install", "remove", "metadata", "dev", "integrity",
}

func isDependencyTree(body []byte) bool {
	return isObject(body, func(name string, value json.RawMessage) bool {
		return slices.Contains(treeMembers, name) && hasShortStrings(value)
	})
}

// isLFSDownload reports whether body asks Git LFS's batch API where to fetch objects.
func isLFSDownload(body []byte) bool {
	downloads := false
	return isObject(body, func(name string, value json.RawMessage) bool {
		if name == "operation" {
			downloads = string(value) == `"download"`
			return downloads
		}
		return slices.Contains([]string{"objects", "transfers", "ref", "hash_algo"}, name) && hasShortStrings(value)
	}) && downloads
}

// isObject reports whether body is one JSON object whose members all pass. Unlike
// a map, it sees each copy of a name that is repeated, since servers differ on which counts.
func isObject(body []byte, passes func(name string, value json.RawMessage) bool) bool {
	decoder := json.NewDecoder(bytes.NewReader(body))
	if open, _ := decoder.Token(); open != json.Delim('{') || !json.Valid(body) {
		return false
	}
	for decoder.More() {
		token, _ := decoder.Token() // the body is valid
		name, _ := token.(string)
		var value json.RawMessage
		if decoder.Decode(&value) != nil || !passes(name, value) {
			return false
		}
	}
	return true
}

func hasShortStrings(value json.RawMessage) bool {
	decoder := json.NewDecoder(bytes.NewReader(value))
	for {
		token, err := decoder.Token()
		if err != nil {
			return decoder.InputOffset() == int64(len(value))
		}
		if text, _ := token.(string); len(text) > maxStringBytes {
			return false
		}
	}
}
