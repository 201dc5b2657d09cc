package confine

// Trust says where a sandbox's trust stores are, beside the usual places.
type Trust struct {
	// Env holds the jobs' PATH and JAVA_HOME. A name may be there more than once.
	Env []string
}

// AddRoots makes room for the worker's roots in the sandbox's trust stores. The roots come later, from each worker that attaches.
func (p *Plan) AddRoots(env []string) {
	p.Trust = &Trust{Env: env}
	if p.Root != nil {
		p.Root.NeedsBundle = true
	}
}
