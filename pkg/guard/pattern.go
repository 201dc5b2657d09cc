package guard

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// CheckPattern refuses an allow entry that is not a name or a glob in
// any of the ecosystems, such as one with a version: it would match nothing.
// With no ecosystems, it tries all that have a rule.
func CheckPattern(ecosystems []string, pattern string) error {
	if len(ecosystems) == 0 {
		ecosystems = Ecosystems()
	}
	ecosystems = knownEcosystems(ecosystems)
	if err := checkBaseline(pattern); err != nil {
		return fmt.Errorf("it matches no package, since %w", err)
	}
	if slices.ContainsFunc(ecosystems, func(e string) bool { return isPattern(e, pattern) }) {
		return nil
	}
	if strings.HasPrefix(pattern, "@") && !strings.Contains(pattern, "/") {
		return errors.New("it matches no package; write a whole npm scope as @scope/*")
	}
	return fmt.Errorf("it matches no package of %s; write a name with no version, in which * stands for any text", list(ecosystems))
}

// CheckDenyEntry is CheckPattern for a deny entry, which may also name a release or a range of them.
func CheckDenyEntry(ecosystems []string, entry string) error {
	asName := CheckPattern(ecosystems, entry)
	if asName == nil || strings.LastIndexAny(entry, "@<>=") <= 0 {
		return asName
	}
	if len(ecosystems) == 0 {
		ecosystems = Ecosystems()
	}
	cause, examples := errNoVersions, []string{}
	for _, ecosystem := range knownEcosystems(ecosystems) {
		_, _, err := parseReleases(ecosystem, entry)
		if err == nil {
			return nil
		}
		if errors.Is(cause, errNoVersions) {
			cause = err
		}
		examples = append(examples, "for "+ecosystem+" "+versionings[ecosystem].examples)
	}
	return fmt.Errorf("it matches no package, since %w; write %s", cause, strings.Join(examples, ", "))
}

func isPattern(ecosystem, pattern string) bool {
	// The first star may have to stand for a host, a scope, or the end of a scope.
	return slices.ContainsFunc([]string{"x", "x.x", "@x", "x/x"}, func(filler string) bool {
		return grammars[ecosystem].isName(strings.ReplaceAll(strings.Replace(pattern, "*", filler, 1), "*", "x"))
	})
}

// A matcher tests names against patterns, after normalising both.
type matcher struct {
	globs     []glob
	normalise func(string) string
	nested    bool
}

// newMatcher compiles patterns. If nested, each also covers the paths beneath what it matches.
func newMatcher(patterns []string, normalise func(string) string, nested bool) matcher {
	m := matcher{normalise: normalise, nested: nested}
	for _, pattern := range patterns {
		pattern = normalise(pattern)
		if nested {
			pattern += "/*"
		}
		m.globs = append(m.globs, strings.Split(pattern, "*"))
	}
	return m
}

// index returns that of the first pattern that matches name, or -1.
func (m matcher) index(name string) int {
	name = m.normalise(name)
	if m.nested {
		name += "/"
	}
	return slices.IndexFunc(m.globs, func(g glob) bool { return g.matches(name) })
}

// A glob is the text between a pattern's stars.
type glob []string

// matches never backtracks: with stars as the only wildcard, the leftmost place
// for each part is always the best.
func (g glob) matches(name string) bool {
	rest, ok := strings.CutPrefix(name, g[0])
	if !ok || len(g) == 1 {
		return ok && rest == ""
	}
	for _, part := range g[1 : len(g)-1] {
		if _, rest, ok = strings.Cut(rest, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, g[len(g)-1])
}
