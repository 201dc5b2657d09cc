package process

import "slices"

// HasSurvivors reports whether the process, or any that descends from it, may still be running.
func (p *Process) HasSurvivors() bool {
	// One reading of the table can miss a process that forks and exits meanwhile.
	for range 3 {
		all, err := table()
		if err != nil || slices.ContainsFunc(p.family(all), func(e entry) bool { return !e.ended }) {
			return true
		}
	}
	return false
}
