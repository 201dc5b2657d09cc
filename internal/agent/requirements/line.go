package requirements

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	comment  = regexp.MustCompile(`(^|\s)#.*`)

	includeOption  = regexp.MustCompile(`^(?:-r\s*|--requirement(?:\s+|=))("[^"]+"|'[^']+'|[^\s"']+)$`)
	registryOption = regexp.MustCompile(`^(?:-[if]|--(?:index-url|extra-index-url|find-links|no-index|trusted-host))`)
	hashOption     = regexp.MustCompile(`\s--hash(?:=|\s+)(\S+)`)
	anyOption      = regexp.MustCompile(`(^|\s)-`)
	punctuation    = regexp.MustCompile(`\s*([<>=!~]+|[\[\](),@])\s*`)
	splitOperator  = regexp.MustCompile(`[<>=!~]\s+=`)
)

// logicalLines yields each line that says something, with the number of the line on which it starts.
// As in pip, a backslash at the end joins two lines before comments go, except on a line that is only a comment.
func logicalLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		var joined strings.Builder
		number, start := 0, 0
		for line := range strings.SplitSeq(lineEnds.Replace(text)+"\n", "\n") {
			if number++; joined.Len() == 0 {
				start = number
			}
			if strings.HasPrefix(strings.TrimSpace(line), "#") {
				line = ""
			}
			line, continues := strings.CutSuffix(strings.TrimRight(line, " \t"), `\`)
			joined.WriteString(line)
			if continues {
				continue
			}
			line = strings.TrimSpace(comment.ReplaceAllString(joined.String(), ""))
			joined.Reset()
			if line != "" && !yield(start, line) {
				return
			}
		}
	}
}

const leaveToPip = "; to have pip read the file itself, use `submit put FILE requirements.txt`, then `submit run -- pip install -r requirements.txt`"

// parseLine returns either the requirement on a logical line, or the path of the file that it includes.
func parseLine(line string) (r Requirement, include string, err error) {
	if strings.ContainsRune(line, 0) {
		return r, "", errors.New("it holds a NUL; save the file as UTF-8, or as UTF-16 with a byte-order mark")
	}
	if match := includeOption.FindStringSubmatch(line); match != nil && !strings.Contains(line, "://") {
		if include = match[1]; include[0] == '"' || include[0] == '\'' {
			include = include[1 : len(include)-1]
		}
		return r, include, nil
	}
	for _, match := range hashOption.FindAllStringSubmatch(line, -1) {
		r.Condition.Hashes = append(r.Condition.Hashes, match[1])
	}
	line = hashOption.ReplaceAllString(line, "")
	spec, marker, hasMarker := strings.Cut(line, ";")
	r.Spec, r.Condition.Marker = punctuation.ReplaceAllString(strings.TrimSpace(spec), "$1"), strings.TrimSpace(strings.ReplaceAll(marker, "\t", " "))
	switch {
	case registryOption.MatchString(line):
		return r, "", errors.New("an install cannot choose its registry: the profile's package_registries does; remove the line")
	case strings.HasPrefix(line, "-r"), strings.HasPrefix(line, "--requirement"):
		return r, "", errors.New("-r takes the path of one local file, in quotes if it has spaces")
	case anyOption.MatchString(line):
		return r, "", errors.New("an install takes none of pip's options but -r, and --hash after a package" + leaveToPip)
	case hasMarker && r.Condition.Marker == "":
		return r, "", errors.New("no environment marker follows its ';'")
	case splitOperator.MatchString(spec):
		return r, "", errors.New("it has a space inside a comparison such as >=")
	}
	if err := guard.CheckSpec(wire.EcosystemPython, r.Spec); err != nil {
		return r, "", fmt.Errorf("the requirement %w", err)
	}
	return r, "", guard.CheckCondition(r.Condition)
}
