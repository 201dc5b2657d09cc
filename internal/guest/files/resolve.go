package files

import (
	"path"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const maxSymlinks = 40

// A lastLink says what to do with a symlink that ends a path.
type lastLink bool

const (
	followLast lastLink = true
	keepLast   lastLink = false
)

// resolve returns p relative to the workspace, with its symlinks followed. It
// need not exist. os.Root is what confines; this is for the absolute symlinks
// that stay inside, which os.Root refuses, and for a clear error on the rest.
func (w workspace) resolve(p string, last lastLink) (string, error) {
	leadsOut := invalid("the path %.200q leads out of %s; to reach what a symlink names, give that path itself", p, wire.Workspace)
	rest, inside := wire.WorkspacePath(p)
	if !inside {
		return "", leadsOut
	}
	resolved := "."
	for links := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		if next == ".." {
			return "", leadsOut
		}
		target, err := w.Readlink(next)
		if err != nil || rest == "" && last == keepLast {
			resolved = next
			continue
		}
		if links++; links > maxSymlinks {
			return "", invalid("the path %.200q has too many levels of symlinks", p)
		}
		if path.IsAbs(target) {
			if target, inside = strings.CutPrefix(target+"/", w.Name()+"/"); !inside {
				return "", leadsOut
			}
			resolved = "."
		}
		rest = target + "/" + rest
	}
	return resolved, nil
}
