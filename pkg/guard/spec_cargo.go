package guard

import (
	"errors"
	"strings"
)

const (
	crateNumber  = `(?:0|[1-9]\d{0,18})`
	cratePre     = `(?:0|[1-9]\d*|\d*[A-Za-z-][A-Za-z0-9-]*)`
	crateVersion = crateNumber + `\.` + crateNumber + `\.` + crateNumber +
		`(?:-` + cratePre + `(?:\.` + cratePre + `)*)?(?:\+[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*)?`
	cratePartial = crateNumber + `(?:\.` + crateNumber + `(?:\.[*xX])?|(?:\.[*xX]){1,2})?`
)

var (
	isCrateName        = whole(`[A-Za-z][A-Za-z0-9_-]{0,63}`)
	isCrateVersion     = whole(crateVersion)
	isCrateRequirement = whole(`\*|` + separated(`(?:[\^~=]|[<>]=?)?(?:`+crateVersion+`|`+cratePartial+`)`, `,`))
)

// parseCargo reads name, or name@ and a full version or a requirement.
func parseCargo(text string) (string, error) {
	name, version, versioned := strings.Cut(text, "@")
	if !isCrateName(name) {
		return "", errors.New("it does not start with a crate's name, followed by nothing or @version")
	}
	valid := isCrateVersion
	if startsCrateRequirement(version) {
		valid = isCrateRequirement
	}
	if versioned && !valid(version) {
		return "", errors.New("its version is neither in full, as 1.2.3, nor a requirement, as ^1.2")
	}
	return name, nil
}

// startsCrateRequirement reports whether cargo would read a requirement: only after an operator, or where there is a star.
func startsCrateRequirement(version string) bool {
	return strings.IndexAny(version, "<>=^~") == 0 || strings.Contains(version, "*")
}

// foldCrate drops what a registry ignores: case, and the difference between '-' and '_'.
func foldCrate(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }
