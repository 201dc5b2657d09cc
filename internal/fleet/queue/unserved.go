package queue

import "context"

// load is the handler's, with the open requests of each tenant.
func (n *Node) load() Load {
	load := n.handler.Load()
	if load.Tenants == nil {
		load.Tenants = map[string]TenantLoad{}
	}
	for _, s := range n.Owned() {
		s.mu.Lock()
		open := len(s.cursor.unsettled)
		s.mu.Unlock()
		if open > 0 {
			jobs := load.Tenants[s.Place.Tenant]
			jobs.Open += open
			load.Tenants[s.Place.Tenant] = jobs
		}
	}
	return load
}

// Unserved estimates, by tenant, the requests that wait for a node that is down. So that the workers' figures
// add up, only the one with the first id counts them. It leaves out what it cannot read within a few seconds.
func (n *Node) Unserved(ctx context.Context) map[string]int {
	live := n.Members.live()
	if len(live) == 0 || live[0].node != n.id || !n.Lease.Ready() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lives := map[string]bool{"": true}
	for _, m := range live {
		lives[m.node] = true
	}
	unserved := map[string]int{}
	records, _ := n.Catalog.All(ctx)
	for place, r := range records {
		if _, counted := unserved[place.Tenant]; counted || lives[r.Holder()] {
			continue
		}
		unsettled, _, _ := n.conn.Streams().Usage(ctx, place.Tenant)
		for _, m := range live {
			jobs := m.lease.Tenants[place.Tenant]
			unsettled -= max(jobs.Open, jobs.Running+jobs.Waiting) // an older worker does not say what is open
		}
		unserved[place.Tenant] = max(unsettled, 0)
	}
	return unserved
}
