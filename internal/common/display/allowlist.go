package display

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// An allowlist names all that a Filter passes beside text. No list has a string sequence, so none can reach
// the clipboard, a title, a file or a key's meaning, or make the terminal repeat text that the sandbox chose.
type allowlist struct {
	characters string   // control characters
	escapes    []string // what follows ESC
	controls   pattern  // what follows ESC [
}

var plainOutput = allowlist{
	characters: "\b\t\n\v\f\r",
	escapes:    []string{"7", "8", "D", "E", "M", "(B"},
	controls:   newPattern(plainControls...),
}

var plainControls = []string{
	`[\d;:]*m`,          // colour and style
	"[\\d;]*[A-Hadef`]", // move the cursor
	`[su]`,              // save and restore it
	`\?25[hl]`,          // show and hide it
	`[012]?[JK]`,        // erase, but not the lines that have scrolled off
	`\d*[@LMPX]`,        // insert and delete
}

// reportingModes make the terminal type when the mouse moves, the focus changes or text is pasted.
var reportingModes = []string{"1000", "1002", "1003", "1004", "1006", "1015", "2004"}

// screenModes are those of the cursor keys, reverse video, the origin, wrapping, the cursor, the keypad, the other screen and batched drawing.
var screenModes = []string{"1", "5", "6", "7", "12", "25", "66", "47", "1047", "1048", "1049", "2026"}

var anyMode = "(" + strings.Join(slices.Concat(screenModes, reportingModes), "|") + ")"

var fullScreen = allowlist{
	characters: plainOutput.characters + "\a\x0e\x0f",
	escapes:    slices.Concat(plainOutput.escapes, []string{"=", ">", "H", "c", "(0", ")0", ")B"}),
	controls: newPattern(slices.Concat(plainControls, []string{
		`\?` + anyMode + `(;` + anyMode + `)*[hl]`,
		`4[hl]`,      // insert mode
		`[\d;]*r`,    // the scrolling region
		`\d*[STIZb]`, // scroll, tab and repeat
		`[03]?g`,     // clear tab stops
		`3J`,         // as clear sends
		`\d? q`,      // the cursor's shape
		`!p`,         // a soft reset
		`>?0?c`,      // ask for the terminal's kind,
		`[56]n`,      // its state and the cursor's place, which are numbers
	})...),
}

// A pattern is compiled at its first use, since most runs write to no terminal.
type pattern func() *regexp.Regexp

func newPattern(alternatives ...string) pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("^(" + strings.Join(alternatives, "|") + ")$") })
}
