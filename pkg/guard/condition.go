package guard

import (
	"errors"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// pip reads a condition in a requirements file. So a marker may hold nothing that
// would start an option, a comment, a variable or another line there.
const (
	markerText       = `(?:[\w.*+,][\w.*+,-]*| )*`
	markerValue      = `(?:[a-z][a-z_.]*|'` + markerText + `'|"` + markerText + `")`
	markerComparison = `[( ]*` + markerValue + ` *(?:[<>]=?|[=!~]=|===|in|not +in) *` + markerValue + `[) ]*`
)

var (
	isMarker = whole(separated(markerComparison, `(?:and|or)`))
	isHash   = whole(`sha256:[0-9a-fA-F]{64}|sha384:[0-9a-fA-F]{96}|sha512:[0-9a-fA-F]{128}`)
)

// CheckCondition refuses one that is more than a marker and hashes. Its error quotes neither.
func CheckCondition(c wire.Condition) error {
	switch {
	case c.Marker != "" && !isMarker(c.Marker):
		return errors.New(`its environment marker is not plain comparisons, such as python_version < "3.11", joined by "and" and "or"`)
	case slices.ContainsFunc(c.Hashes, func(hash string) bool { return !isHash(hash) }):
		return errors.New("one of its hashes is not sha256:, sha384: or sha512: and a whole digest in hexadecimal")
	}
	return nil
}
