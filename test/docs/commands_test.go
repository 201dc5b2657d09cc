package docs

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// wrappers run the command that follows their own flags and settings.
var wrappers = []string{"sudo", "env", "exec", "time", "nohup", "systemd-run"}

func isProduct(word string) bool { return slices.Contains(products, filepath.Base(word)) }

// isChecked reports whether checkCommand knows a program's arguments.
func isChecked(word string) bool { return isProduct(word) || word == "make" || word == "go" }

func checkShell(t *testing.T, script string) ([]line, error) {
	syntax := exec.Command("sh", "-n")
	syntax.Stdin = strings.NewReader(script)
	if output, err := syntax.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("sh -n: %w: %s", err, output)
	}
	lines, err := splitShell(script)
	for _, l := range lines {
		for _, c := range l.commands {
			err = errors.Join(err, checkCommand(t, c.words))
		}
	}
	return lines, err
}

func checkCommand(t *testing.T, words []string) error {
	if len(words) == 0 {
		return nil
	}
	if slices.Contains(wrappers, words[0]) {
		own := func(word string) bool { return strings.HasPrefix(word, "-") || strings.Contains(word, "=") }
		for words = words[1:]; len(words) > 0 && own(words[0]); {
			words = words[1:]
		}
		return checkCommand(t, words)
	}
	switch {
	case isProduct(words[0]):
		return parseCommandLine(t, words)
	case words[0] == "make":
		return checkMake(t, words[1:])
	}
	return checkPaths(words)
}

func checkMake(t *testing.T, args []string) error {
	makefile := "\n" + read(t, "Makefile")
	for _, arg := range args {
		if name, _, assigns := strings.Cut(arg, "="); assigns && !strings.Contains(makefile, "$("+name+")") {
			return fmt.Errorf("the Makefile uses no variable %s", name)
		} else if !assigns && !strings.HasPrefix(arg, "-") && !strings.Contains(makefile, "\n"+arg+":") {
			return fmt.Errorf("the Makefile has no target %s", arg)
		}
	}
	return nil
}

var sourcePath = regexp.MustCompile(`^(?:\./)?((?:cmd|deploy|docs|examples|internal|pkg|test|\.ci)/[\w./-]*?)(?:\.\.\.)?$`)

// checkPaths requires what looks like a path of the repository to be one.
func checkPaths(words []string) error {
	for _, word := range words {
		if match := sourcePath.FindStringSubmatch(word); match != nil && !exists(match[1]) {
			return fmt.Errorf("the repository has no %s", word)
		}
	}
	return nil
}

// checkText keeps a command from hiding in a block that is not for commands.
func checkText(t *testing.T, text string) (faults error) {
	for line := range strings.Lines(text) {
		line = strings.TrimPrefix(line, "$ ")
		// Two spaces after the first word make it a diagram's label.
		if first, rest, _ := strings.Cut(line, " "); (isChecked(first) || slices.Contains(wrappers, first)) && !strings.HasPrefix(rest, " ") {
			_, err := checkShell(t, line)
			faults = errors.Join(faults, err)
		}
	}
	return faults
}

func checkSpans(t *testing.T, p page) error {
	var faults []error
	for _, span := range p.spans() {
		lines, err := splitShell(span)
		if err != nil || len(lines) == 0 { // it is no command, unless it starts as one
			if first, _, _ := strings.Cut(span, " "); isChecked(first) {
				faults = append(faults, fmt.Errorf("%s: `%s`: %w", p.path, span, err))
			}
			continue
		}
		for _, c := range lines[0].commands {
			if len(c.words) > 0 && isProduct(c.words[0]) {
				err = errors.Join(err, checkMention(t, c.words))
			} else {
				err = errors.Join(err, checkCommand(t, c.words))
			}
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: `%s`: %w", p.path, span, err))
		}
	}
	return errors.Join(faults...)
}

// commandOf splits a product's command line after the command's name.
func commandOf(t *testing.T, words []string) (name string, args []string) {
	flags, err := commandFlags()
	must(t, err)
	name, args = filepath.Base(words[0]), words[1:]
	for len(args) > 0 && flags[name+" "+args[0]] != nil {
		name, args = name+" "+args[0], args[1:]
	}
	return name, args
}

func hasSubcommands(flags map[string][]string, name string) bool {
	for other := range flags {
		if strings.HasPrefix(other, name+" ") {
			return true
		}
	}
	return false
}

// checkMention is for prose, which names a command and flags but may leave out what they require.
func checkMention(t *testing.T, words []string) error {
	name, args := commandOf(t, words)
	flags, _ := commandFlags()
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") && hasSubcommands(flags, name) {
		return fmt.Errorf("%s has no command %s", name, args[0])
	}
	for _, arg := range args {
		if arg == "--" {
			break
		}
		if flag, _, _ := strings.Cut(arg, "="); len(flag) > 1 && flag[0] == '-' && !slices.Contains(flags[name], flag) {
			return fmt.Errorf("%s has no flag %s", name, flag)
		}
	}
	return nil
}
