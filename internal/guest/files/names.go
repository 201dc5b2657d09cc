package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// unescape gives each name in p the bytes that a listing has spelled with wire.EscapeName,
// if a file has those and none has the name as it is written.
func (w workspace) unescape(p string) string {
	if !strings.Contains(p, `\x`) {
		return p
	}
	names := strings.Split(p, "/")
	missing := func(i int) bool {
		_, err := os.Lstat(w.locate(path.Clean(strings.Join(names[:i+1], "/"))))
		return errors.Is(err, fs.ErrNotExist)
	}
	for i, written := range names {
		if exact := wire.UnescapeName(written); exact != written && missing(i) {
			if names[i] = exact; missing(i) {
				names[i] = written
			}
		}
	}
	return strings.Join(names, "/")
}
