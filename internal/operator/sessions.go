package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const destroyAtOnce = 16

// A Selection picks sessions. What is empty picks all.
type Selection struct {
	Whose
	Profile, Session, User, Node string
	IdleFor                      time.Duration
}

// A Session is one that has a sandbox.
type Session struct {
	Tenant   string    `json:"tenant"`
	Agent    string    `json:"agent"`
	User     string    `json:"user,omitempty"`
	Profile  string    `json:"profile"`
	Session  string    `json:"session"` // empty under per_runtime
	Awake    bool      `json:"awake"`
	Node     string    `json:"node,omitempty"`
	NodeDown bool      `json:"node_down,omitempty"` // and no other can reach the sandbox
	Created  time.Time `json:"created"`
	LastUsed time.Time `json:"last_used"`

	scope wire.Digest
}

// Sessions lists and destroys agents' sessions.
type Sessions struct{ fleet *Fleet }

// List leaves out those made for one call, which go by themselves.
func (ss Sessions) List(ctx context.Context, pick Selection) ([]Session, error) {
	records, err := ss.fleet.conn.Catalog().All(ctx)
	if err != nil {
		return nil, err
	}
	workers, err := ss.fleet.conn.Nodes().List(ctx)
	if err != nil {
		return nil, err
	}
	lives := map[string]bool{}
	for _, w := range workers {
		lives[w.Node] = w.Advert != nil && !w.Silent()
	}
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	sessions := []Session{}
	for place, r := range records {
		box := r.Sandbox
		if box == nil || box.Mode == wire.PerCall || !pick.covers(place.Tenant, place.Agent) ||
			!is(pick.Profile, box.Profile) || !is(pick.Session, box.Session) || !is(pick.User, box.User) || !is(pick.Node, r.Holder()) {
			continue
		}
		var used wire.Instant
		if r.Owner != "" {
			if used, err = ss.fleet.conn.Catalog().LastUse(ctx, place); err != nil {
				used = wire.InstantOf(time.Now()) // an owner that does not answer may be at work
			}
		}
		used = max(used, box.LastUsed)
		if pick.IdleFor == 0 || time.Since(used.Time()) >= pick.IdleFor {
			down := box.Node != "" && !lives[box.Node]
			sessions = append(sessions, Session{
				Tenant: place.Tenant, Agent: place.Agent, User: box.User, Profile: box.Profile, Session: box.Session, scope: place.Scope,
				Awake: box.Boot != "" && !down, NodeDown: down, Node: r.Holder(), Created: box.Created.Time().UTC(), LastUsed: used.Time().UTC(),
			})
		}
	}
	slices.SortFunc(sessions, byName)
	return sessions, nil
}

func byName(a, b Session) int {
	return slices.CompareFunc([]string{a.Tenant, a.Agent, a.User, a.Profile, a.Session}, []string{b.Tenant, b.Agent, b.User, b.Profile, b.Session}, strings.Compare)
}

// Destroy sends each session a destroy, which waits its turn, and returns what became of each.
func (ss Sessions) Destroy(ctx context.Context, sessions []Session, purge, force bool) ([]error, error) {
	if err := ss.fleet.conn.Directory().PutKey(ctx, ss.fleet.identity.Signer.Record); err != nil {
		return nil, err
	}
	failures, all := make([]error, len(sessions)), pool.New().WithMaxGoroutines(destroyAtOnce)
	for i, s := range sessions {
		all.Go(func() {
			failures[i] = ss.destroy(ctx, s, &wire.ExecutionRequest{
				Op: wire.OpDestroy, Profile: s.Profile, User: s.User, Session: cmp.Or(s.Session, "default"), Purge: purge, Force: force,
			})
		})
	}
	all.Wait()
	return failures, nil
}

// destroy returns nil if the session's sandbox is gone afterwards.
func (ss Sessions) destroy(ctx context.Context, s Session, request *wire.ExecutionRequest) error {
	place := queue.Place{Tenant: s.Tenant, Agent: s.Agent, Scope: s.scope}
	result, err := send(ctx, ss.fleet, place, request)
	switch {
	case err != nil || result.Error == nil:
		return err
	case result.Error.Code != wire.CodeNotFound:
		return result.Error
	}
	// Either someone else has destroyed it, or no worker has its profile.
	record, err := ss.fleet.conn.Catalog().Read(ctx, place)
	if err != nil || record.Sandbox == nil {
		return err
	}
	return fmt.Errorf("%w; configure it again, or use --force to have any worker destroy the sandbox", result.Error)
}
