package confine

// Split returns what a profile's sandboxes have in common, for a guest to build before it has
// a sandbox, and the plan that is then left. With an image that is nil, and the whole plan.
func (p *Plan) Split() (base, rest *Plan) {
	if p == nil || p.Root != nil {
		return nil, p
	}
	base, rest = &Plan{Symlinks: p.Symlinks, Files: p.Files, ShmBytes: p.ShmBytes, Shown: p.Shown}, new(*p)
	rest.Mounts, rest.Symlinks, rest.Files, rest.Shown, rest.HasBase = nil, nil, nil, ShownLimits{}, true
	for _, m := range p.Mounts {
		if m.Optional && m.Tree == 0 { // the host's programs, which lie under no other mount
			base.Mounts = append(base.Mounts, m)
		} else {
			rest.Mounts = append(rest.Mounts, m)
		}
	}
	return base, rest
}
