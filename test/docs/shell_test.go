package docs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A line is one of a shell script, with those that its quotes or a backslash join to it.
type line struct {
	text, comment string
	commands      []command // those of substitutions too
	// detached and redirected say that it has & and that it has < or >.
	detached, redirected bool
}

// A command is its words, unquoted. Variables stay as they are written.
type command struct{ assignments, words []string }

// A lexer reads as much of the shell's language as examples need.
type lexer struct {
	rest string
	line line
}

func splitShell(script string) (lines []line, err error) {
	for l := (lexer{rest: script}); l.rest != ""; l.line = (line{}) {
		start := l.rest
		if err := l.commands('\n'); err != nil {
			return nil, fmt.Errorf("%.60q: %w", start, err)
		}
		if l.line.text = strings.TrimSpace(strings.TrimSuffix(start, l.rest)); len(l.line.commands) > 0 {
			lines = append(lines, l.line)
		}
	}
	return lines, nil
}

func (l *lexer) take(prefix string) (found bool) {
	l.rest, found = strings.CutPrefix(l.rest, prefix)
	return found
}

var (
	assignment  = regexp.MustCompile(`^\w+=`)
	redirection = regexp.MustCompile(`^\d?(>>|>&|<|>) *`)
)

// commands reads up to a newline, or to the parenthesis that ends a substitution.
func (l *lexer) commands(end byte) error {
	var c command
	finish := func() {
		if len(c.assignments)+len(c.words) > 0 {
			l.line.commands, c = append(l.line.commands, c), command{}
		}
	}
	defer finish()
	for l.rest != "" {
		switch {
		case l.take(string(end)):
			return nil
		case l.take(" "), l.take("\t"), l.take("\\\n"):
		case l.take("&&"), l.take("|"), l.take(";"), l.take("\n"):
			finish()
		case l.take("&"):
			l.line.detached = true
			finish()
		case l.take("#"):
			comment, _, _ := strings.Cut(l.rest, "\n")
			l.line.comment, l.rest = strings.TrimSpace(comment), l.rest[len(comment):]
		case l.take("<<"), l.take("("), l.take(")"):
			return errors.New("this test reads no here-document or subshell")
		default:
			redirect := redirection.FindString(l.rest)
			l.rest = l.rest[len(redirect):]
			switch word, err := l.word(); {
			case err != nil:
				return err
			case redirect != "":
				l.line.redirected = true
			case len(c.words) == 0 && assignment.MatchString(word):
				c.assignments = append(c.assignments, word)
			default:
				c.words = append(c.words, word)
			}
		}
	}
	if end != '\n' {
		return errors.New("a substitution is not closed")
	}
	return nil
}

func (l *lexer) word() (word string, err error) {
	quoted := false
	for l.rest != "" && (quoted || !strings.ContainsAny(l.rest[:1], " \t\n;&|<>()")) {
		switch {
		case l.take(`"`):
			quoted = !quoted
		case !quoted && l.take("'"):
			text, rest, closed := strings.Cut(l.rest, "'")
			if !closed {
				return "", errors.New("a quote is not closed")
			}
			word, l.rest = word+text, rest
		case l.take("`"):
			return "", errors.New("write a substitution as $(...)")
		case l.take("$("):
			if err := l.commands(')'); err != nil {
				return "", err
			}
			word += "$(...)"
		default:
			if len(l.rest) > 1 {
				l.take(`\`)
			}
			word, l.rest = word+l.rest[:1], l.rest[1:]
		}
	}
	if quoted {
		return "", errors.New("a quote is not closed")
	}
	return word, nil
}
