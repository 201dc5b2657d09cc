// Package requirements reads pip's requirements files into the specs of an install.
//
// A line may have a spec, a marker and hashes. One that says more is refused, since to
// drop the rest would install something else. No error quotes a line, which can hold a token.
package requirements

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The limits of one Read, over all of its files.
const (
	maxBytes = 1 << 20
	maxFiles = 32
)

// A Requirement is what one line asks for.
type Requirement struct {
	Spec      string
	Condition wire.Condition
	// Place is where it was written, as "FILE:LINE".
	Place string
}

func (r Requirement) repeats(other Requirement) bool {
	return r.Spec == other.Spec && r.Condition.Marker == other.Condition.Marker && slices.Equal(r.Condition.Hashes, other.Condition.Hashes)
}

// Read returns the requirements in some files and in those that they include, in order and once each. The path "-" is stdin.
func Read(stdin io.Reader, paths ...string) ([]Requirement, error) {
	var r reader
	for _, path := range paths {
		var err error
		if path == "-" {
			err = r.read("stdin", stdin)
		} else {
			err = r.readFile(path)
		}
		if err != nil {
			return nil, err
		}
	}
	return r.found, nil
}

type reader struct {
	found []Requirement
	files []os.FileInfo
	bytes int
}

// readFile skips a file that it has begun already, so two may include each other.
func (r *reader) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || slices.ContainsFunc(r.files, func(seen os.FileInfo) bool { return os.SameFile(seen, info) }) {
		return err
	}
	if r.files = append(r.files, info); len(r.files) > maxFiles {
		return fmt.Errorf("there are more than %d requirements files", maxFiles)
	}
	return r.read(path, file)
}

func (r *reader) read(path string, from io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), int64(maxBytes-r.bytes+1)))
	if err != nil {
		return err
	}
	if r.bytes += len(text); r.bytes > maxBytes {
		return fmt.Errorf("%s: the requirements files are over the limit of 1 MiB", path)
	}
	for number, line := range logicalLines(string(text)) {
		place := fmt.Sprintf("%s:%d", path, number)
		err := r.add(filepath.Dir(path), place, line)
		if _, placed := errors.AsType[*lineError](err); placed {
			return err
		}
		if err != nil {
			return &lineError{place, err}
		}
	}
	return nil
}

func (r *reader) add(dir, place, line string) error {
	requirement, include, err := parseLine(line)
	requirement.Place = place
	switch {
	case err != nil:
		return err
	case filepath.IsAbs(include):
		return r.readFile(include)
	case include != "":
		return r.readFile(filepath.Join(dir, include))
	case slices.ContainsFunc(r.found, requirement.repeats):
		return nil
	case len(r.found) == wire.MaxPackages:
		return fmt.Errorf("one install takes at most %d packages; split the file", wire.MaxPackages)
	}
	r.found = append(r.found, requirement)
	return nil
}

type lineError struct {
	place string
	cause error
}

func (e *lineError) Error() string { return e.place + ": " + e.cause.Error() }
func (e *lineError) Unwrap() error { return e.cause }
