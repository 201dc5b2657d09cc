package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// varTemp is a symlink to confine.Temp.
const varTemp = "/var/tmp"

// clearMountPoints removes what jobs have put in the way of the shares under /tmp.
// A symlink there would lead a share away from the covers of its hidden paths.
func clearMountPoints(place host.Place, shownTemp string, plan *confine.Plan) error {
	temp, err := os.OpenRoot(shownTemp)
	if err != nil {
		return err
	}
	defer temp.Close()
	for _, m := range plan.Mounts {
		for _, parent := range []string{confine.Temp, varTemp} {
			// A symlink in another share may lead from the target to the source's own path.
			for _, path := range []string{m.Target, m.Source} {
				if below, ok := strings.CutPrefix(path, parent+"/"); ok && !contains(place.Volume, path) {
					err = errors.Join(err, clearPath(temp, below, m.Source))
				}
			}
		}
	}
	if err != nil {
		return fmt.Errorf("make room for the shares under /tmp: %w", err)
	}
	return nil
}

// clearPath leaves only open folders on the way to path, and there only what source can be mounted on.
func clearPath(temp *os.Root, path, source string) error {
	shared, err := os.Stat(source)
	isFile := err == nil && !shared.IsDir()
	at := "."
	for part := range strings.SplitSeq(path, "/") {
		at = filepath.Join(at, part)
		info, err := temp.Lstat(at)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case !info.IsDir(), at == path && isFile:
			return archive.RemoveAll(temp, at)
		}
		if err := temp.Chmod(at, info.Mode()|0o700); err != nil {
			return err
		}
	}
	return nil
}
