package queue

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// workerOf is a worker of protocol 5 with the profile "p" and room for one sandbox, but for the changes.
func workerOf(node string, changes ...func(*member)) *member {
	m := &member{node: node, advert: &wire.Advert{Protocol: 5, Profiles: []wire.Profile{{Name: "p", Type: "pods"}}}}
	m.lease.Room = 1
	for _, change := range changes {
		change(m)
	}
	return m
}

func full(m *member)               { m.lease.Full = true }
func draining(m *member)           { m.lease.Draining = true }
func renamed(m *member)            { m.advert.Profiles[0].Name = "other" }
func retyped(m *member)            { m.advert.Profiles[0].Type = "other" }
func firstOnly(m *member)          { m.advert.Profiles[0].Audience.FirstOnly = true }
func room(n int) func(*member)     { return func(m *member) { m.lease.Room = n } }
func protocol(n int) func(*member) { return func(m *member) { m.advert.Protocol = n } }

func TestPlanFor(t *testing.T) {
	t.Parallel()
	pinned := Record{Sandbox: &SandboxRecord{Profile: "p", Type: "pods", Node: "z"}}
	movable := Record{Sandbox: &SandboxRecord{Profile: "p", Type: "pods"}}
	a, w := workerOf("a"), workerOf
	for name, c := range map[string]struct {
		record      Record
		held, force bool
		workers     []*member
		nodes       string
		abandon     bool
	}{
		"no workers":                     {},
		"ties go by id":                  {workers: []*member{a, w("b")}, nodes: "a b"},
		"most room first":                {workers: []*member{a, w("b", room(2))}, nodes: "b a"},
		"newer before more room":         {workers: []*member{w("a", room(9)), w("b", protocol(6))}, nodes: "b a"},
		"some room before newer":         {workers: []*member{w("a", room(0), protocol(6)), w("b")}, nodes: "b a"},
		"full last":                      {workers: []*member{w("a", full, room(9)), w("b", room(-3))}, nodes: "b a"},
		"not draining":                   {workers: []*member{w("a", draining), w("b")}, nodes: "b"},
		"not too old":                    {workers: []*member{w("a", protocol(2)), w("b", protocol(3))}, nodes: "b"},
		"not without the profile":        {workers: []*member{w("a", renamed), w("b")}, nodes: "b"},
		"one that serves the tenant":     {workers: []*member{w("a", firstOnly), w("b", full)}, nodes: "b"},
		"else one that will refuse it":   {workers: []*member{w("a", firstOnly)}, nodes: "a"},
		"the successor that was meant":   {record: Record{Protocol: 6}, workers: []*member{a, w("b", full, protocol(6))}, nodes: "b"},
		"else any":                       {record: Record{Protocol: 6}, workers: []*member{a}, nodes: "a"},
		"a live owner":                   {record: Record{Owner: "z"}, held: true, workers: []*member{a}, nodes: "z"},
		"a dead owner is replaced":       {record: Record{Owner: "z"}, workers: []*member{a}, nodes: "a"},
		"its live node, even with force": {record: pinned, held: true, force: true, workers: []*member{a}, nodes: "z"},
		"nobody for a dead node":         {record: pinned, workers: []*member{a}},
		"force gives up a dead node":     {record: pinned, force: true, workers: []*member{w("a", draining), w("b", renamed)}, nodes: "b", abandon: true},

		"a removed profile":               {record: movable, workers: []*member{w("a", renamed)}},
		"force, the profile removed":      {record: movable, force: true, workers: []*member{w("a", renamed, retyped)}, nodes: "a"},
		"force prefers the same provider": {record: movable, force: true, workers: []*member{w("a", renamed, retyped), w("b", renamed)}, nodes: "b"},
		"force prefers the profile":       {record: movable, force: true, workers: []*member{w("a", renamed), w("b", full)}, nodes: "b"},
		"force, the profile draining":     {record: movable, force: true, workers: []*member{w("a", renamed), w("b", draining)}},
		"force, nothing to destroy":       {force: true, workers: []*member{w("a", renamed)}},
	} {
		before := slices.Clone(c.workers)
		got := planFor(c.record, c.held, demand{profile: "p", protocol: 3, force: c.force, tenant: "second", firstTenant: "first"}, c.workers)
		if strings.Join(got.nodes, " ") != c.nodes || got.held != c.held || got.abandon != c.abandon {
			t.Errorf("%s: got %+v, want the nodes %q, held %v and abandon %v", name, got, c.nodes, c.held, c.abandon)
		}
		if !reflect.DeepEqual(before, c.workers) {
			t.Errorf("%s: the list of workers was changed", name)
		}
	}
}

func TestPlanRehome(t *testing.T) {
	t.Parallel()
	workers := []*member{workerOf("a"), workerOf("b", protocol(6)), workerOf("c", protocol(6), renamed)}
	for _, c := range []struct {
		record Record
		want   plan
	}{
		{Record{Sandbox: &SandboxRecord{Profile: "p"}}, plan{nodes: []string{"b", "a"}}},
		{Record{Sandbox: &SandboxRecord{Profile: "p"}, Protocol: 6}, plan{nodes: []string{"b"}}},
		{Record{Sandbox: &SandboxRecord{Profile: "p", Node: "c"}}, plan{nodes: []string{"c"}, held: true}},
	} {
		if got := planRehome(c.record, workers); !reflect.DeepEqual(got, c.want) {
			t.Errorf("planRehome(%+v) = %+v, want %+v", c.record, got, c.want)
		}
	}
}

func TestPlan_PressesAFullWorkerOnlyLast(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		plan plan
		want []need
	}{
		{plan{nodes: []string{"a", "b"}}, []need{needRoom, needDisk, needAny}},
		{plan{nodes: []string{"a"}}, []need{needAny}},
		{plan{nodes: []string{"a"}, held: true}, []need{needHeld}},
	} {
		if got := c.plan.rounds(); !slices.Equal(got, c.want) {
			t.Errorf("the rounds of %+v are %v, want %v", c.plan, got, c.want)
		}
	}
}

func TestUnserved(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		workers []*member
		want    wire.Code
	}{
		"full":               {[]*member{workerOf("a", full)}, ""},
		"draining":           {[]*member{workerOf("a", draining), workerOf("b", protocol(4))}, wire.CodeFleetUnavailable},
		"too old":            {[]*member{workerOf("a", protocol(4)), workerOf("b", renamed)}, wire.CodeUnsupportedProtocol},
		"lacks that profile": {[]*member{workerOf("a", renamed)}, wire.CodeNotFound},
	} {
		var got wire.Code
		if why := unserved(demand{profile: "p", protocol: 5}, c.workers); why != nil {
			got = why.Code
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAwaitsWorker(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		record       Record
		deliveries   uint64
		sinceOneLeft time.Duration
		want         bool
	}{
		{Record{}, graceDeliveries - 1, time.Hour, true},
		{Record{}, graceDeliveries, 0, false},
		{Record{HandedOver: true}, graceDeliveries, successorTimeout - 1, true},
		{Record{Owner: "dead"}, graceDeliveries, successorTimeout - 1, true},
		{Record{HandedOver: true}, graceDeliveries, successorTimeout, false},
	} {
		if got := awaitsWorker(c.record, c.deliveries, c.sinceOneLeft); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestOverdue_NamesTheNodeFromTheDeadlineOn(t *testing.T) {
	t.Parallel()
	r, deadline := Record{Sandbox: &SandboxRecord{Node: "n7"}}, time.Unix(100, 0)
	if why := overdue(r, deadline, deadline.Add(-1)); why != nil {
		t.Errorf("before the deadline: got %v, want nil", why)
	}
	if why := overdue(r, deadline, deadline); why == nil || why.Code != wire.CodeSessionUnavailable || !strings.Contains(why.Message, "n7") {
		t.Errorf("at the deadline: got %v, want session_unavailable that names n7", why)
	}
}
