// Package capacity shares out what a worker and a tenant have only so much of: running jobs, waiting jobs and awake sandboxes.
package capacity

import (
	"slices"
)

// A Party is whom a job is for.
type Party struct{ Tenant, Agent string }

// A fairQueue serves tenants in turn, a tenant's agents in turn, and an agent's items in order.
type fairQueue[T comparable] struct {
	tenants []string
	agents  map[string][]string
	items   map[Party][]T
	size    int
}

func (q *fairQueue[T]) push(p Party, item T) {
	if q.items == nil {
		q.agents, q.items = map[string][]string{}, map[Party][]T{}
	}
	if len(q.agents[p.Tenant]) == 0 {
		q.tenants = append(q.tenants, p.Tenant)
	}
	if len(q.items[p]) == 0 {
		q.agents[p.Tenant] = append(q.agents[p.Tenant], p.Agent)
	}
	q.items[p] = append(q.items[p], item)
	q.size++
}

// pop must not be called on an empty queue.
func (q *fairQueue[T]) pop() T {
	tenant := q.tenants[0]
	agents := q.agents[tenant]
	p := Party{tenant, agents[0]}
	q.tenants, q.agents[tenant] = append(q.tenants[1:], tenant), append(agents[1:], p.Agent)
	item := q.items[p][0]
	q.remove(p, item)
	return item
}

// remove does nothing if the item is not there.
func (q *fairQueue[T]) remove(p Party, item T) {
	i := slices.Index(q.items[p], item)
	if i < 0 {
		return
	}
	q.size--
	if q.items[p] = slices.Delete(q.items[p], i, i+1); len(q.items[p]) > 0 {
		return
	}
	delete(q.items, p)
	if q.agents[p.Tenant] = without(q.agents[p.Tenant], p.Agent); len(q.agents[p.Tenant]) == 0 {
		delete(q.agents, p.Tenant)
		q.tenants = without(q.tenants, p.Tenant)
	}
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(names, func(other string) bool { return other == name })
}
