package process

import (
	"os"
	"slices"
)

// Filters describes some processes whose stdin is a pipe that has no writer any more. Each field holds if it does for any of them.
type Filters struct {
	Found bool
	// Unread says that one has yet to read all of its input.
	Unread    bool
	Computing bool
	// Foreground says that one has outlived its parent, although no shell put it in the background with &.
	// Such is the command in `exec > >(command)`.
	Foreground bool
}

// Filters looks for them among the descendants, and leaves out the readers of the pipe given.
// None is found where the system does not tell.
func (p *Process) Filters(except os.FileInfo) (filters Filters) {
	all, _ := table() // what it has listed is enough
	family := p.family(all)
	for _, e := range family {
		if e.pid == p.pid || e.ended {
			continue
		}
		one := inspectFilter(e.pid, except)
		filters.Found = filters.Found || one.Found
		filters.Unread = filters.Unread || one.Unread
		filters.Computing = filters.Computing || one.Computing
		if one.Foreground && !slices.ContainsFunc(family, func(other entry) bool { return other.pid == e.parent }) {
			filters.Foreground = true
		}
	}
	return filters
}
