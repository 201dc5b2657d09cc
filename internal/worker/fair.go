package worker

import (
	"slices"
)

// A party is whom a job is for.
type party struct{ tenant, agent string }

// A fairQueue serves tenants in turn, a tenant's agents in turn, and an agent's items in order.
type fairQueue[T comparable] struct {
	tenants []string
	agents  map[string][]string
	items   map[party][]T
	size    int
}

func (q *fairQueue[T]) push(p party, item T) {
	if q.items == nil {
		q.agents, q.items = map[string][]string{}, map[party][]T{}
	}
	if len(q.agents[p.tenant]) == 0 {
		q.tenants = append(q.tenants, p.tenant)
	}
	if len(q.items[p]) == 0 {
		q.agents[p.tenant] = append(q.agents[p.tenant], p.agent)
	}
	q.items[p] = append(q.items[p], item)
	q.size++
}

// pop must not be called on an empty queue.
func (q *fairQueue[T]) pop() T {
	tenant := q.tenants[0]
	agents := q.agents[tenant]
	p := party{tenant, agents[0]}
	q.tenants, q.agents[tenant] = append(q.tenants[1:], tenant), append(agents[1:], p.agent)
	item := q.items[p][0]
	q.remove(p, item)
	return item
}

// remove does nothing if the item is not there.
func (q *fairQueue[T]) remove(p party, item T) {
	i := slices.Index(q.items[p], item)
	if i < 0 {
		return
	}
	q.size--
	if q.items[p] = slices.Delete(q.items[p], i, i+1); len(q.items[p]) > 0 {
		return
	}
	delete(q.items, p)
	if q.agents[p.tenant] = without(q.agents[p.tenant], p.agent); len(q.agents[p.tenant]) == 0 {
		delete(q.agents, p.tenant)
		q.tenants = without(q.tenants, p.tenant)
	}
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(names, func(other string) bool { return other == name })
}
