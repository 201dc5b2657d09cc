package operator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Status is the fleet at one moment.
type Status struct {
	Workers []WorkerStatus `json:"workers"`
	Tenants []TenantStatus `json:"tenants"`
	Servers []queue.Disk   `json:"servers"`
	// FirstTenant is the one that privileged profiles serve, unless they name others.
	FirstTenant string `json:"first_tenant"`
	// Stranded counts the sessions whose profile no worker serves as it was when they were made.
	Stranded int `json:"stranded"`
	// Refused counts the sessions whose records do not verify.
	Refused int `json:"refused_records"`
	// Exposed names the live workers whose newest secret a revoked key knew. That is no problem unless its file had leaked.
	Exposed []string `json:"exposed"`
	// Protocol is the highest that every live worker serves.
	Protocol int `json:"protocol"`
	// AgentsCanUpgrade says that no worker would refuse an agent of this build for its protocol.
	AgentsCanUpgrade bool `json:"agents_can_upgrade"`
	// Behind names the workers that would. That is no problem: an operator may hold them back.
	Behind []string `json:"behind"`
	// KeySteps says what is left to do for a fleet that has keys of the first release. That is no problem either.
	KeySteps []string `json:"key_steps"`
	Problems []string `json:"problems"`
	// Expiring tells of agents' keys that end soon, or have ended. That is no problem: they may be meant to.
	Expiring []string `json:"expiring"`
}

// The states of a worker.
const (
	Ready    = "ready"
	Draining = "draining"
	Silent   = "silent" // its lease is stale, and no peer has yet declared it dead
	Gone     = "gone"
)

// A WorkerStatus is as of the worker's last renewal.
type WorkerStatus struct {
	Node     string    `json:"node"`
	State    string    `json:"state"`
	Version  string    `json:"version"`
	Protocol int       `json:"protocol"`
	Profiles []string  `json:"profiles"`
	Running  int       `json:"running"`
	Waiting  int       `json:"waiting"`
	Awake    int       `json:"awake"`
	Sessions int       `json:"sessions"` // that it owns, or that only it can serve
	Seen     time.Time `json:"seen"`
}

// A TenantStatus is a tenant's use, beside its quotas.
type TenantStatus struct {
	queue.Tenant
	Running     int   `json:"running"`
	Waiting     int   `json:"waiting"`
	Unanswered  int   `json:"unanswered"` // requests in its logs, including those that no worker has read
	Sandboxes   int   `json:"sandboxes"`
	StoredBytes int64 `json:"stored_bytes"`
	Snapshots   int   `json:"snapshots"`
}

// Survey asks the fleet how it stands.
func Survey(ctx context.Context, f *Fleet) (*Status, error) {
	workers, err := f.conn.Nodes().List(ctx)
	if err != nil {
		return nil, err
	}
	tenants, err := f.Tenants().List(ctx)
	if err != nil {
		return nil, err
	}
	catalog := f.conn.Catalog()
	records, err := catalog.All(ctx)
	if err != nil {
		return nil, err
	}
	refused, err := catalog.Refused(ctx)
	if err != nil {
		return nil, err
	}
	held, sandboxes := map[string]int{}, map[string]int{}
	for place, r := range records {
		held[r.Holder()]++
		if r.Sandbox != nil {
			sandboxes[place.Tenant]++
		}
	}

	s := &Status{Workers: []WorkerStatus{}, Tenants: []TenantStatus{}, Servers: f.conn.Servers().Disks(ctx), Problems: []string{}}
	if s.FirstTenant, err = f.conn.Directory().FirstTenant(ctx); err != nil {
		return nil, err
	}
	agents, err := f.Keys().List(ctx, Whose{})
	if err != nil {
		return nil, err
	}
	s.Expiring = expiryWarnings(agents, time.Now())
	live := s.addWorkers(workers, held)
	s.addFaults(f.conn.Servers().Faults(ctx), len(f.identity.URLs))
	for _, t := range tenants {
		row := TenantStatus{Tenant: t, Sandboxes: sandboxes[t.Name]}
		if row.Unanswered, row.StoredBytes, err = f.conn.Streams().Usage(ctx, t.Name); err != nil {
			s.problem("tenant %s: %v", t.Name, err)
		}
		snapshots, err := f.Snapshots().Usage(ctx, t.Name)
		if err != nil {
			s.problem("the snapshots of tenant %s: %v", t.Name, err)
		}
		row.Snapshots, row.StoredBytes = snapshots.Snapshots, row.StoredBytes+snapshots.Bytes
		if full, _ := f.conn.Streams().LogIsFull(ctx, t.Name); full { // a failure to read it is the problem above
			s.problem("the log of tenant %s is full, so new work is refused; cancel what waits, or raise its --stored", t.Name)
		}
		for _, w := range live {
			row.Running, row.Waiting = row.Running+w.Tenants[t.Name].Running, row.Waiting+w.Tenants[t.Name].Waiting
		}
		s.Tenants = append(s.Tenants, row)
	}
	if s.Exposed, err = exposed(ctx, f, live); err != nil {
		return nil, err
	}
	s.checkProtocols(live)
	s.checkProfiles(live)
	s.checkStranded(records, live)
	if err := checkKeys(ctx, f, s, live); err != nil {
		return nil, err
	}
	s.addRefused(refused)
	if want := len(f.identity.URLs); len(s.Servers) < want {
		s.problem("only %d of %d NATS servers answer", len(s.Servers), want)
	}
	for _, disk := range s.Servers {
		if disk.Unfit != "" {
			s.problem("%s", disk.Unfit)
		}
		if disk.Full() {
			s.problem("the store of %s is nearly full, so new work is refused", disk.Server)
		}
	}
	return s, nil
}

func (s *Status) problem(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
}

// addFaults follows addWorkers. While most servers cannot store, no worker can renew its lease, and none is to blame.
func (s *Status) addFaults(faults []queue.StoreFault, servers int) {
	if 2*len(faults) >= servers {
		s.Problems = s.Problems[:0]
	}
	for _, fault := range faults {
		s.problem("%s", fault)
	}
}

// addWorkers leaves out those that are gone and hold nothing, and returns those that are live.
func (s *Status) addWorkers(workers []queue.Worker, held map[string]int) (live []queue.Worker) {
	for node := range held { // a lease is forgotten a day after its node
		if node != "" && !slices.ContainsFunc(workers, func(w queue.Worker) bool { return w.Node == node }) {
			workers = append(workers, queue.Worker{Node: node})
		}
	}
	for _, w := range workers {
		row := WorkerStatus{Node: w.Node, State: Ready, Awake: w.Awake, Sessions: held[w.Node], Seen: w.Renewed.UTC(), Profiles: []string{}}
		switch {
		case w.Advert == nil && row.Sessions == 0:
			continue
		case w.Advert == nil:
			row.State = Gone
			s.problem("node %s is gone, and %d sessions wait for it; start it again, or `yardctl sessions destroy --node %[1]s --force`", w.Node, row.Sessions)
		case w.Silent():
			row.State = Silent
			s.problem("node %s has not renewed its lease for %v", w.Node, time.Since(w.Renewed).Round(time.Second))
		case w.Draining:
			row.State = Draining
			fallthrough
		default:
			live = append(live, w)
		}
		if w.FullDisk != "" {
			s.problem("the disk of %s on node %s is full, so new sessions go elsewhere; destroy sessions there, or free some space", w.FullDisk, w.Node)
		}
		if w.Advert != nil {
			row.Version, row.Protocol = w.Advert.Version, w.Advert.Protocol
			for _, p := range w.Advert.Profiles {
				row.Profiles = append(row.Profiles, p.Name)
			}
		}
		for _, load := range w.Tenants {
			row.Running, row.Waiting = row.Running+load.Running, row.Waiting+load.Waiting
		}
		s.Workers = append(s.Workers, row)
	}
	if !slices.ContainsFunc(live, func(w queue.Worker) bool { return !w.Draining }) {
		s.problem("no worker takes new sessions")
	}
	return live
}

func (s *Status) checkProtocols(live []queue.Worker) {
	s.Behind = []string{}
	for i, w := range live {
		if i == 0 || w.Advert.Protocol < s.Protocol {
			s.Protocol = w.Advert.Protocol
		}
		if w.Advert.Protocol < wire.NewestProtocol {
			s.Behind = append(s.Behind, w.Node)
		}
	}
	s.AgentsCanUpgrade = s.Protocol >= wire.NewestProtocol
}

func (s *Status) checkProfiles(live []queue.Worker) {
	camps := map[string]map[string][]string{} // the nodes, by subject and opinion
	note := func(subject, opinion, node string) {
		if camps[subject] == nil {
			camps[subject] = map[string][]string{}
		}
		camps[subject][opinion] = append(camps[subject][opinion], node)
	}
	for _, w := range live {
		note("which profile is the default", w.Advert.DefaultProfile, w.Node)
		for _, p := range w.Advert.Profiles {
			note("the profile "+p.Name, p.Digest, w.Node)
		}
	}
	for _, subject := range slices.Sorted(maps.Keys(camps)) {
		var sides []string
		for _, nodes := range camps[subject] {
			sides = append(sides, strings.Join(nodes, ", "))
		}
		slices.Sort(sides)
		if len(sides) > 1 {
			s.problem("workers disagree about %s: %s", subject, strings.Join(sides, " against "))
		}
	}
}
