//go:build notebook

package notebook

import (
	"regexp"
	"strings"
)

// A difference is one that stays.
type difference struct {
	// change turns what Jupyter shows into what a context shows, so the rest of the cell is still compared.
	change func(*outcome)
	// documented is a phrase that docs/notebooks.md must have.
	documented string
}

// differences are by the cell's name, each after its reason.
var differences = map[string]difference{
	// A cell is in no file.
	"streams: a warning": {
		func(o *outcome) { o.stderr = regexp.MustCompile(`^\S+\.py`).ReplaceAllString(o.stderr, "<cell 25>") },
		"warnings name the third cell `<cell 3>`",
	},
	// IPython prints these two by itself. A context keeps every exception in one place.
	"error: a group":          {func(o *outcome) { o.stderr = "" }, "An exception group and an unknown magic are reported like any other"},
	"error: an unknown magic": {func(o *outcome) { o.stderr = "" }, "An exception group and an unknown magic are reported like any other"},
	// A job has an exit status, which a kernel's cell lacks.
	"error: exit": {func(o *outcome) { o.stderr, o.errorName = "", "" }, "that exit status and no exception"},
	// A job has a stdin, where a kernel would ask its user.
	"error: input with nobody to answer": {func(o *outcome) { o.errorName = "EOFError" }, "raises `EOFError` at its end"},
	// A model could not tell why all its later cells were silent.
	"streams: the next cell after that": {func(o *outcome) { o.stdout = "heard\n" }, "Later cells print"},
	// Output is streamed, and cannot be taken back.
	"display: clearing what was printed": {func(o *outcome) { o.stdout = "first line\n" + o.stdout }, "Printed text stays"},
	// A second form of the same image tells a model nothing.
	"Pillow: show": {func(o *outcome) { delete(o.displays[0].forms, "image/jpeg") }, "no JPEG beside it"},
	// Jupyter's inline backend makes a figure although the script drew nothing.
	"magics: run": {func(o *outcome) { o.displays = o.displays[:1] }, "`%run` leaves no empty figure"},
	// No terminal is there to need these codes.
	"magics: a shell command": {func(o *outcome) { o.stdout = strings.ReplaceAll(o.stdout, "\r", "") }, "It has no terminal"},
	"magics: help": {
		func(o *outcome) { o.stdout = regexp.MustCompile(`\x1b\[\d+m`).ReplaceAllString(o.stdout, "") },
		"It is printed, with no colour",
	},
	// Models write asyncio.run as they would in a script.
	"error: asyncio.run": {func(o *outcome) { o.stdout, o.errorName = "run\n", "" }, "`asyncio.run` works"},
	// Jupyter puts it under the cell that made the pool, whose result a context has already sent.
	"multiprocessing: and prints in a later cell": {func(o *outcome) { o.stdout = "working on 1\n" }, "comes with the cell that is running"},
}
