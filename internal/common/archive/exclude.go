package archive

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Excludes are patterns with the meaning that they have in a .gitignore at the top of a folder.
// The zero value excludes nothing. They are safe for concurrent use.
type Excludes []exclude

type exclude struct {
	matcher                        *patternmatcher.PatternMatcher
	negated, anchored, foldersOnly bool
}

var (
	// The library hands brackets, carets, bars and braces to a regular expression as they are.
	regexpSpelling = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, `\^`, `\^`, `\|`, `\|`, `\{`, `\{`, "[!", "[^", "[^", "[^", "^", `\^`, "|", `\|`, "{", `\{`)
	escapeOrStars  = regexp.MustCompile(`(\\.)|(\*)\*+`)
)

// respell returns the library's spelling of a glob of git's, in which two stars within a name mean one.
func respell(glob string) string {
	names := strings.Split(glob, "/")
	for i, name := range names {
		if len(name) > 1 && strings.Trim(name, "*") == "" {
			names[i] = "**"
		} else {
			names[i] = regexpSpelling.Replace(escapeOrStars.ReplaceAllString(name, "$1$2"))
		}
	}
	return strings.Join(names, "/")
}

// ParseExcludes refuses a pattern that is malformed, or could match nothing.
func ParseExcludes(patterns []string) (Excludes, error) {
	if err := wire.ValidateExcludes(patterns); err != nil {
		return nil, err
	}
	var all Excludes
	for _, pattern := range patterns {
		var e exclude
		glob := strings.TrimRight(pattern, " \t\r\n")
		glob, e.negated = strings.CutPrefix(glob, "!")
		glob, e.foldersOnly = strings.CutSuffix(glob, "/")
		e.anchored = strings.Contains(glob, "/")
		if path.Clean("/"+glob) == "/" || slices.Contains(strings.Split(glob, "/"), "..") {
			return nil, invalid("the pattern to exclude %.200q names nothing in the folder", pattern)
		}
		var err error
		if e.matcher, err = patternmatcher.New([]string{"/" + respell(glob)}); err == nil {
			_, err = e.matcher.MatchesOrParentMatches("/") // which compiles it
		}
		if err != nil {
			return nil, invalid("the pattern to exclude %.200q is malformed; a [ needs its ], and a \\ a character after it", pattern)
		}
		all = append(all, e)
	}
	return all, nil
}

// Match judges a clean path whose parents are not excluded. The last pattern that matches decides.
func (all Excludes) Match(name string, isFolder bool) bool {
	for _, e := range slices.Backward(all) {
		subject := name
		if !e.anchored {
			subject = path.Base(name)
		}
		//nolint:staticcheck // the other methods match the parents too, which undoes a negation; and it has compiled
		if matched, _ := e.matcher.MatchesUsingParentResult("/"+subject, false); matched && (isFolder || !e.foldersOnly) {
			return !e.negated
		}
	}
	return false
}

// Cover is Match for any clean, relative path.
func (all Excludes) Cover(name string, isFolder bool) bool {
	return len(all) > 0 && name != "." && (all.Match(name, isFolder) || all.Cover(path.Dir(name), true))
}
