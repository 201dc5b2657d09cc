package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// minKeyBytes holds wherever other machines can guess, and in a file that has such a key.
const minKeyBytes = 20

// A keyLine is an API key, and the path of its agent's credentials as the file gives it.
type keyLine struct {
	number           int
	key, credentials string
}

var (
	ownVariable   = regexp.MustCompile(`^(export\s+)?E2B_API_KEY\s*=\s*`)
	otherVariable = regexp.MustCompile(`^(export\s|[A-Za-z_]\w*=[^=\s])`) // base64 has = only at its end
	keyAndPath    = regexp.MustCompile(`^("[^"]*"|'[^']*'|\S*)(?:\s+("[^"]*"|'[^']*'|[^#\s].*?))??(?:\s+#.*)?$`)
	heading       = regexp.MustCompile(`(?i)^(\w*[-_]|api)?(key|token|secret)s?:?$`)
)

// parseKeys refuses any line that could be taken for a key by mistake. Its errors start with the line's number, and quote nothing.
func parseKeys(text string, loopback bool) (lines []keyLine, err error) {
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		key, credentials, err := parseKeyLine(line)
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i+1, err)
		}
		lines = append(lines, keyLine{i + 1, key, credentials})
	}
	anyLong := slices.ContainsFunc(lines, func(l keyLine) bool { return len(l.key) >= minKeyBytes })
	seen := map[string]bool{}
	for i, l := range lines {
		switch short := len(l.key) < minKeyBytes; {
		case seen[l.key]:
			return nil, fmt.Errorf("%d: the key is on an earlier line too", l.number)
		case i == 0 && len(lines) > 1 && heading.MatchString(l.key), short && anyLong:
			return nil, fmt.Errorf("%d: this looks like a heading or a name, which would work as a key; start the line with #, or give the key %d random characters",
				l.number, minKeyBytes)
		case short && !loopback:
			return nil, fmt.Errorf("%d: beyond loopback, a key must have at least %d characters", l.number, minKeyBytes)
		}
		seen[l.key] = true
	}
	return lines, nil
}

func parseKeyLine(line string) (key, credentials string, err error) {
	if otherVariable.MatchString(line) && !ownVariable.MatchString(line) {
		return "", "", errors.New("it sets a variable other than E2B_API_KEY; write the key alone")
	}
	parts := keyAndPath.FindStringSubmatch(ownVariable.ReplaceAllString(line, ""))
	if parts == nil {
		return "", "", errors.New("it is not a key and a path")
	}
	key = unquote(parts[1])
	switch {
	case !strings.ContainsFunc(key, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }):
		return "", "", errors.New("the key has no letter and no digit; start a comment with #")
	case key[0] == '$':
		return "", "", errors.New("variables are not expanded; write the key itself")
	case strings.ContainsFunc(key, isStray):
		return "", "", errors.New("the key holds a quote, a comma, a semicolon, a space or an invisible character")
	}
	return key, unquote(parts[2]), nil
}

func isStray(r rune) bool {
	return strings.ContainsRune(" ,;`\ufffd", r) || unicode.Is(unicode.Quotation_Mark, r) || !unicode.IsPrint(r)
}

func unquote(s string) string {
	if last := len(s) - 1; last > 0 && s[0] == s[last] && (s[0] == '"' || s[0] == '\'') {
		return s[1:last]
	}
	return s
}
