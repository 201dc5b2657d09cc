package process

import "slices"

// HasSurvivors reports whether the process, or any that descends from it, may still be running.
func (p *Process) HasSurvivors() bool { return p.familyHas(func(e entry) bool { return !e.ended }) }

func (p *Process) familyHas(match func(entry) bool) bool {
	// One reading of the table can miss a process that forks and exits meanwhile.
	for range 3 {
		all, err := table()
		if err != nil || slices.ContainsFunc(p.family(all), match) {
			return true
		}
	}
	return false
}

// Survivors returns the short names, sorted and once each, of the running processes that
// descend from those which s started. Those that s started itself are left out.
func (s *Supervisor) Survivors() ([]string, error) {
	all, err := table()
	descendants := s.descendants(all)
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, e := range descendants {
		if !e.ended && s.running[e.pid] == nil {
			names = append(names, e.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}
