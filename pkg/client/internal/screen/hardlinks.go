package screen

import (
	"io/fs"
	"os"
	"path/filepath"
)

// joinHardLinks makes one file again of the names that were one in the sandbox. It comes after each name has been judged
// as a file of its own, and joins only those that then agree in bytes, mode and time. No other name can change a file of git's.
func (a Arrival) joinHardLinks(v view, git *gitScreen, entries []entry) error {
	if len(a.SameFile) == 0 {
		return nil
	}
	type identity struct {
		file     int
		mode     fs.FileMode
		modified int64
	}
	firsts := map[identity]string{}
	for _, e := range entries {
		file := a.SameFile[v.name(e.path)]
		if file == 0 || !e.Mode().IsRegular() || git.owns(e.path) {
			continue
		}
		id, staged := identity{file, a.modeOf(v, e), e.ModTime().UnixNano()}, v.stagedPath(e.path)
		first, seen := firsts[id]
		if !seen {
			firsts[id] = staged
			continue
		}
		spare := filepath.Join(filepath.Dir(a.Staged), "link")
		if !sameBytes(first, staged) || os.Link(first, spare) != nil { // not every file system has hard links
			continue
		}
		if err := os.Rename(spare, staged); err != nil {
			return err
		}
	}
	return nil
}
