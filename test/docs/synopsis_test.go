package docs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// samples stand for the placeholders that are not just any text.
var samples = map[string]string{"N": "1", "SIZE": "1GiB", "DURATION": "30h", "TIME": "yesterday"}

var innermostGroup = regexp.MustCompile(`\[[^][()]*\]|\([^][()]*\)`)

// spellOut returns command lines that between them take every choice of a synopsis. A remark follows two spaces.
func spellOut(synopsis string) (lines [][]string) {
	synopsis, _, _ = strings.Cut(strings.ReplaceAll(synopsis, "...", ""), "  ")
	for turn, turns := 0, 1; turn < turns; turn++ {
		text := synopsis
		for innermostGroup.MatchString(text) {
			text = innermostGroup.ReplaceAllStringFunc(text, func(group string) string {
				choices := strings.Split(group[1:len(group)-1], "|")
				if group[0] == '[' {
					choices = append([]string{""}, choices...)
				}
				turns = max(turns, len(choices))
				return strings.TrimSpace(choices[min(turn, len(choices)-1)])
			})
		}
		words := strings.Fields(text)
		for i, word := range words {
			if sample, found := samples[word]; found {
				words[i] = sample
			}
		}
		lines = append(lines, words)
	}
	return lines
}

// synopses joins each indented line to the one before.
func synopses(text string) []string {
	return strings.FieldsFunc(regexp.MustCompile(`\n +`).ReplaceAllString(text, " "), func(r rune) bool { return r == '\n' })
}

func checkSynopsis(t *testing.T, text string) (faults error) {
	for _, synopsis := range synopses(text) {
		for _, words := range spellOut(synopsis) {
			if len(words) == 0 || !isProduct(words[0]) {
				return fmt.Errorf("%q is the synopsis of none of %v", synopsis, products)
			}
			faults = errors.Join(faults, parseCommandLine(t, words))
		}
	}
	return faults
}

func TestManual_ShowsEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	shown, manual := map[string]bool{}, ""
	for _, p := range pages(t) {
		manual += read(t, p.path)
		for _, b := range p.blocks {
			if b.kind != "synopsis" {
				continue
			}
			for _, synopsis := range synopses(b.text) {
				for _, words := range spellOut(synopsis) {
					name, _ := commandOf(t, words)
					shown[name] = true
				}
			}
		}
	}
	for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(manual, -1) {
		shown[flag] = true
	}
	flags, err := commandFlags()
	must(t, err)
	for name := range flags {
		if !shown[name] && !hasSubcommands(flags, name) {
			t.Errorf("no synopsis shows %s", name)
		}
		for _, flag := range flags[name] {
			if strings.HasPrefix(flag, "--") && !shown[flag] {
				t.Errorf("no page names the flag %s of %s", flag, name)
				shown[flag] = true
			}
		}
	}
}
