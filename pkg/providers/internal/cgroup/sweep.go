package cgroup

import (
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

// abandonedAfter is far longer than any group waits for its first process.
const abandonedAfter = time.Minute

// Sweep removes the version 2 groups that have such a name, hold no process and are not new.
func (h Host) Sweep(name *regexp.Regexp, now time.Time) {
	for _, parent := range (Group{Dirs: h.parents}).dirs() {
		entries, _ := os.ReadDir(parent) // what stays takes only a little of the kernel's memory
		for _, entry := range entries {
			if !h.unified || !name.MatchString(entry.Name()) {
				continue
			}
			if info, err := entry.Info(); err != nil || now.Sub(info.ModTime()) < abandonedAfter {
				continue
			}
			for _, leaf := range []string{guestLeaf, jobsLeaf, "."} { // a running guest keeps them all
				if unless(os.ErrNotExist, syscall.Rmdir(filepath.Join(parent, entry.Name(), leaf))) != nil {
					break
				}
			}
		}
	}
}
