package files

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	byteOrderMark = "\uFEFF"
	// maxListedLines is how many lines a message names.
	maxListedLines = 20
)

// replace returns a file's text after an edit, and a sentence that says where that was made.
func replace(file string, e wire.Edit) (edited, summary string, err error) {
	if strings.HasPrefix(file, "\xff\xfe") || strings.HasPrefix(file, "\xfe\xff") {
		return "", "", invalid("it is UTF-16 text, and an edit takes UTF-8; convert it, or change it with a command")
	}
	body, marked := strings.CutPrefix(file, byteOrderMark)
	text, from, to := withLineFeeds(body), withLineFeeds(e.Old), withLineFeeds(e.New)
	if marked {
		from, to = strings.TrimPrefix(from, byteOrderMark), strings.TrimPrefix(to, byteOrderMark)
	}
	if from == "" || from == to {
		return "", "", invalid("the old text is empty or the same as the new, apart from line endings and a byte-order mark, which an edit keeps")
	}
	step := 1 // matches that overlap leave it open which one is meant
	if e.All {
		step = len(from)
	}
	lines, count := matchLines(text, from, step), strings.Count(text, from)
	switch {
	case count == 0:
		return "", "", invalid("the old text is not in it%s", describeNearest(text, from))
	case len(lines) > 1 && !e.All:
		return "", "", invalid("the old text occurs more than once, at %s; add lines around it until it is unique, or replace all", listLines(lines))
	case int64(len(file))+int64(count)*int64(len(to)-len(from)) > wire.MaxEditBytes:
		return "", "", wire.Errorf(wire.CodeTooLarge, "it would grow past an edit's limit of %d MiB; change it with a command", wire.MaxEditBytes>>20)
	case count == 1:
		summary = "replaced 1 match, at " + listLines(lines)
	default:
		summary = fmt.Sprintf("replaced %d matches, at %s", count, listLines(lines))
	}
	return file[:len(file)-len(body)] + splice(body, text, from, to), summary, nil
}

func withLineFeeds(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// matchLines returns the lines on which the first matches start. It looks for each one step bytes after the start of the last.
func matchLines(text, old string, step int) (lines []int) {
	for at := 0; len(lines) <= maxListedLines; at += step {
		next := strings.Index(text[at:], old)
		if next < 0 {
			break
		}
		at += next
		lines = append(lines, 1+strings.Count(text[:at], "\n"))
	}
	return lines
}

func listLines(lines []int) string {
	var numbers []string
	for _, line := range slices.Compact(slices.Clone(lines[:min(len(lines), maxListedLines)])) {
		numbers = append(numbers, strconv.Itoa(line))
	}
	switch {
	case len(lines) > maxListedLines:
		return "lines " + strings.Join(numbers, ", ") + " and on"
	case len(numbers) == 1:
		return "line " + numbers[0]
	}
	return "lines " + strings.Join(numbers, ", ")
}

// splice replaces each match in body. It finds them in text, which is body with line feeds.
func splice(body, text, from, to string) string {
	endings := lineEndings(body)
	oldLines, newLines := strings.Split(from, "\n"), strings.Split(to, "\n")
	origins := origins(oldLines, newLines)
	var out strings.Builder
	line := 0
	for {
		before, after, found := strings.Cut(text, from)
		for part := range strings.Lines(before) {
			part, ended := strings.CutSuffix(part, "\n")
			out.WriteString(part)
			if ended {
				out.WriteString(endings.of(line))
				line++
			}
		}
		if !found {
			return out.String()
		}
		for i, origin := range origins {
			out.WriteString(newLines[i] + endings.of(line+origin))
		}
		out.WriteString(newLines[len(newLines)-1])
		text, line = after, line+len(oldLines)-1
	}
}

// origins says, for each new line that ends, which old line's ending it takes: its own if the edit leaves it as it is, and else a neighbour's.
func origins(oldLines, newLines []string) []int {
	places := map[string][]int{}
	for i, line := range oldLines[:len(oldLines)-1] {
		places[line] = append(places[line], i)
	}
	origins, next := make([]int, len(newLines)-1), 0
	for i := range origins {
		same := places[newLines[i]]
		if at, _ := slices.BinarySearch(same, next); at < len(same) {
			origins[i], next = same[at], same[at]+1
		} else {
			origins[i] = min(next, max(len(oldLines)-2, 0))
		}
	}
	return origins
}

// endings says of each line whether it ends in CRLF.
type endings []bool

func lineEndings(text string) (all endings) {
	for line := range strings.Lines(text) {
		if strings.HasSuffix(line, "\n") {
			all = append(all, strings.HasSuffix(line, "\r\n"))
		}
	}
	return all
}

// of counts from zero. A last line with no ending gets that of the one before.
func (e endings) of(line int) string {
	if len(e) > 0 && e[min(line, len(e)-1)] {
		return "\r\n"
	}
	return "\n"
}
