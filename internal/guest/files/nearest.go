package files

import (
	"fmt"
	"strings"
)

// gramBytes is the length of the pieces by which lines are compared, so that the search takes linear time.
const gramBytes = 3

// describeNearest ends the sentence that says that old is not in text.
func describeNearest(text, old string) string {
	lines, wanted := strings.Split(text, "\n"), strings.Split(strings.Trim(old, "\n"), "\n")
	start, found := nearest(lines, wanted)
	if !found {
		return ", nor is anything like it; read the file again"
	}
	end := min(start+len(wanted), len(lines))
	place := fmt.Sprintf("lines %d to %d", start+1, end)
	if end == start+1 {
		place = fmt.Sprint("line ", end)
	}
	for i, line := range lines[start:end] {
		// The old text may start and end within a line.
		first, last := i == 0, i == len(wanted)-1
		if line != wanted[i] && (first == last || first && !strings.HasSuffix(line, wanted[i]) || last && !strings.HasPrefix(line, wanted[i])) {
			return fmt.Sprintf("; the nearest is at %s, where line %d is %.200q and the old text has %.200q", place, start+i+1, line, wanted[i])
		}
	}
	return fmt.Sprintf("; the nearest is at %s, with other lines before or after it", place)
}

// nearest returns the start of the run of lines that is most like those wanted, if it has at least half of their pieces.
func nearest(lines, wanted []string) (start int, found bool) {
	grams, total := map[string]bool{}, 0
	for _, line := range wanted {
		eachGram(line, func(gram string) { grams[gram], total = true, total+1 })
	}
	tally := func(line string) (hits, misses int) {
		eachGram(line, func(gram string) {
			if grams[gram] {
				hits++
			} else {
				misses++
			}
		})
		return hits, misses
	}
	var hits, misses, best int
	for end, line := range lines {
		moreHits, moreMisses := tally(line)
		hits, misses = hits+moreHits, misses+moreMisses
		if end >= len(wanted) {
			oldHits, oldMisses := tally(lines[end-len(wanted)])
			hits, misses = hits-oldHits, misses-oldMisses
		}
		// What a line has beyond the old text counts for little, since that may be a part of a line.
		score := 8*min(hits, total) - min(misses+max(hits-total, 0), total)
		if 2*hits >= total && score > best {
			start, best = max(end+1-len(wanted), 0), score
		}
	}
	return start, best > 0
}

// eachGram ignores indentation.
func eachGram(line string, visit func(string)) {
	line = strings.TrimSpace(line)
	if line != "" && len(line) < gramBytes {
		visit(line)
	}
	for i := range len(line) - gramBytes + 1 {
		visit(line[i : i+gramBytes])
	}
}
