package process

import "os"

// Filters looks for descendants whose stdin is a pipe that has no writer any more, other than the
// pipe given. Such a filter is busy if it has yet to read all of its input, or is computing.
// None is found where the system does not tell.
func (p *Process) Filters(except os.FileInfo) (found, busy bool) {
	all, _ := table() // what it has listed is enough
	for _, e := range p.family(all) {
		if e.pid != p.pid && !e.ended && !busy {
			var isFilter bool
			isFilter, busy = inspectFilter(e.pid, except)
			found = found || isFilter
		}
	}
	return found, busy
}
