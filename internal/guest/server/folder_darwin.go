package server

import (
	"errors"
	"io/fs"
)

// holdFolder is never called, since only Linux has confined sandboxes.
func holdFolder(string, fs.FileMode) (folder, error) { return folder{}, errors.ErrUnsupported }
