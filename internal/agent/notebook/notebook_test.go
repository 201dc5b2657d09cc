package notebook

import (
	"reflect"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const sample = `{"nbformat": 4, "metadata": {"kernelspec": {"language": "Python"}}, "cells": [
	{"cell_type": "markdown", "source": "# Title"},
	{"cell_type": "code", "source": ["a = 1\n", "a"], "outputs": [{"output_type": "stream"}]},
	{"cell_type": "code", "source": [" \n"]},
	{"cell_type": "code", "source": "skipped", "metadata": {"tags": ["skip-execution"]}},
	{"cell_type": "raw", "source": "raw"},
	{"cell_type": "code", "source": "1 / 0", "metadata": {"tags": ["raises-exception"]}}]}`

func TestRead_GivesTheCodeInOrder(t *testing.T) {
	t.Parallel()
	want := Notebook{Language: "python", Cells: []Cell{{2, "a = 1\na", false}, {6, "1 / 0", true}}}
	for _, file := range []string{sample, strings.ReplaceAll(sample, "\n", "\r\n")} {
		if got, err := Read(strings.NewReader(file)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
}

func TestRead_NamesTheFault(t *testing.T) {
	t.Parallel()
	code := func(source string) string { return `{"cells": [{"cell_type": "code", "source": ` + source + `}]}` }
	raw := func(n int) string {
		return `{"cells": [` + strings.Repeat(`{"cell_type": "raw"},`, n-1) + `{"cell_type": "raw"}]}`
	}
	largest := strings.Repeat("x", wire.MaxSourceBytes)
	for _, c := range []struct{ file, want string }{
		{"", "broken at line 1"},
		{"{\n<<<<<<< HEAD\n", "broken at line 2"},
		{"[]", "a JSON array is out of place"},
		{"{}", `no list of "cells"`},
		{`{"nbformat": 3, "worksheets": []}`, "format 3"},
		{`{"cells": [{}]}`, `cell 1 has no "cell_type"`},
		{code("7"), "cell 1: it is not a notebook: a JSON number"},
		{code(`"\u0000"`), "cell 1 holds a NUL"},
		{code("\"\xe9\""), "not UTF-8"},
		{code(`"` + largest + `"`), ""},
		{code(`"x` + largest + `"`), "cell 1 is over the limit of 512 KiB"},
		{raw(MaxCells), ""},
		{raw(MaxCells + 1), "limit of 10000 cells"},
		{strings.Repeat(" ", MaxBytes+1), "limit of 32 MiB"},
	} {
		_, err := Read(strings.NewReader(c.file))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got %v, want %q", c.file, err, c.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, file string) {
		book, _ := Read(strings.NewReader(file))
		last := 0
		for _, cell := range book.Cells {
			if cell.Number <= last || strings.TrimSpace(cell.Source) == "" {
				t.Errorf("got %+v after cell %d", cell, last)
			}
			last = cell.Number
		}
	})
}
