// Package notebook reads the code cells of a Jupyter notebook.
package notebook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// MaxBytes bounds the file, with the outputs that are saved in it.
	MaxBytes = 32 << 20
	// MaxCells bounds its cells of all kinds.
	MaxCells = 10_000
	// format is the major version of nbformat, which has been the same since 2015.
	format = 4
)

// A Notebook is what there is to run.
type Notebook struct {
	// Language is the kernel's, in lower case. It is empty if the file names none.
	Language string
	// Cells leaves out text, blank cells and those with the tag skip-execution.
	Cells []Cell
}

// A Cell holds code.
type Cell struct {
	// Number is its place among cells of all kinds, from 1.
	Number int
	Source string
	// MayRaise says that it has the tag raises-exception.
	MayRaise bool
}

// Read parses a notebook in UTF-8. It checks every cell, so that none need run before a fault is found.
func Read(r io.Reader) (Notebook, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	switch {
	case err != nil:
		return Notebook{}, err
	case len(data) > MaxBytes:
		return Notebook{}, wire.Errorf(wire.CodeTooLarge, "the notebook is over the limit of %d MiB; clear its outputs", MaxBytes>>20)
	case !utf8.Valid(data):
		return Notebook{}, errors.New("the notebook is not UTF-8")
	}
	var file struct {
		Format   int             `json:"nbformat"`
		Cells    json.RawMessage `json:"cells"`
		Metadata struct {
			Kernel struct{ Language string } `json:"kernelspec"`
			Info   struct{ Name string }     `json:"language_info"`
		} `json:"metadata"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return Notebook{}, describe(err, data)
	}
	if file.Format != 0 && file.Format != format {
		return Notebook{}, fmt.Errorf("the notebook has format %d, and only %d can be run; save it again with Jupyter", file.Format, format)
	}
	cells, err := readCells(file.Cells)
	return Notebook{Language: strings.ToLower(cmp.Or(file.Metadata.Kernel.Language, file.Metadata.Info.Name)), Cells: cells}, err
}

// readCells decodes one at a time, so that a list of millions takes no memory.
func readCells(list []byte) (cells []Cell, err error) {
	decoder := json.NewDecoder(bytes.NewReader(list))
	if first, _ := decoder.Token(); first != json.Delim('[') {
		return nil, errors.New(`it is not a notebook: it has no list of "cells"`)
	}
	for number := 1; decoder.More(); number++ {
		if number > MaxCells {
			return nil, wire.Errorf(wire.CodeTooLarge, "the notebook is over the limit of %d cells", MaxCells)
		}
		var cell struct {
			Type     string                  `json:"cell_type"`
			Source   text                    `json:"source"`
			Metadata struct{ Tags []string } `json:"metadata"`
		}
		if err := decoder.Decode(&cell); err != nil {
			return nil, fmt.Errorf("cell %d: %w", number, describe(err, nil))
		}
		source, tags := string(cell.Source), cell.Metadata.Tags
		switch {
		case cell.Type == "":
			return nil, fmt.Errorf(`cell %d has no "cell_type"`, number)
		case cell.Type != "code", strings.TrimSpace(source) == "", slices.Contains(tags, "skip-execution"):
		case len(source) > wire.MaxSourceBytes:
			return nil, wire.Errorf(wire.CodeTooLarge, "cell %d is over the limit of %d KiB", number, wire.MaxSourceBytes>>10)
		case strings.ContainsRune(source, 0):
			return nil, fmt.Errorf("cell %d holds a NUL character", number)
		default:
			cells = append(cells, Cell{Number: number, Source: source, MayRaise: slices.Contains(tags, "raises-exception")})
		}
	}
	return cells, nil
}

// A text is saved as a string, or as a list of lines that keep their endings.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, (*string)(t))
	}
	var lines []string
	err := json.Unmarshal(data, &lines)
	*t = text(strings.Join(lines, ""))
	return err
}

// describe words an error of the JSON in data without the names of Go's types.
func describe(err error, data []byte) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:min(max(int(syntax.Offset)-1, 0), len(data))], []byte("\n"))
		return fmt.Errorf("it is not a notebook: its JSON is broken at line %d: %w", line, err)
	}
	if kind, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("it is not a notebook: a JSON %.40s is out of place%s", kind.Value, strings.TrimSuffix(" in "+kind.Field, " in "))
	}
	return err
}
