package operator

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/handle"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const listedCommandBytes = 200

// The states of a job.
const (
	Running = "running"
	Waiting = "waiting"
)

// A Job is a request that has no result yet.
type Job struct {
	Task       string  `json:"task"`
	Tenant     string  `json:"tenant"`
	Agent      string  `json:"agent"`
	User       string  `json:"user,omitempty"`
	Profile    string  `json:"profile"`
	Session    string  `json:"session"`
	ID         string  `json:"id"`
	Op         wire.Op `json:"operation"`
	Command    string  `json:"command"`
	Background bool    `json:"background,omitempty"`
	State      string  `json:"state"`
	// Node is the one that started it. Since is when that was, or else when it was accepted.
	Node  string    `json:"node,omitempty"`
	Since time.Time `json:"since"`

	handle handle.Handle
}

// Jobs lists and cancels what runs and what waits.
type Jobs struct{ fleet *Fleet }

// List returns what runs and what waits, by tenant and then oldest first. It reads the logs, and so needs no worker.
func (js Jobs) List(ctx context.Context, whose Whose) ([]Job, error) {
	if err := queue.CheckName(whose.Agent); whose.Agent != "" && err != nil {
		return nil, err
	}
	if _, err := js.fleet.Tenants().Get(ctx, whose.Tenant); whose.Tenant != "" && err != nil {
		return nil, err
	}
	tenants, err := js.fleet.Tenants().List(ctx)
	jobs := []Job{}
	for _, t := range tenants {
		if err != nil || !whose.covers(t.Name, whose.Agent) {
			continue
		}
		err = js.fleet.conn.Streams().Pending(ctx, t.Name, cmp.Or(whose.Agent, "*"), func(p queue.Pending) {
			if job, ok := jobOf(p); ok {
				jobs = append(jobs, job)
			}
		})
	}
	return jobs, err
}

// jobOf reports false for a request that is too malformed to run.
func jobOf(p queue.Pending) (Job, bool) {
	var r wire.ExecutionRequest // read leniently, since it may be newer than this build
	e := p.Envelope
	if wire.Unmarshal(e.Body, &r) != nil {
		return Job{}, false
	}
	mode, derives := r.Heading().Address(&wire.KeyRecord{Tenant: p.Place.Tenant, Name: p.Place.Agent}, e.ID).ModeOf(p.Place.Scope)
	if !derives {
		return Job{}, false
	}
	hash, origin := e.Hash(), e.Origin(p.Message)
	h := handle.Handle{
		Mode: mode, Profile: r.Profile, User: r.User, Session: r.Session, ID: e.ID, Issued: e.Issued, Hash: hash[:], Forgery: queue.SlotOf(origin.Message),
	}
	job := Job{
		Task: h.String(), Tenant: p.Place.Tenant, Agent: p.Place.Agent, User: r.User, Profile: r.Profile, Session: r.Session, ID: e.ID,
		Op: r.Op, Command: audit.Summary(&r, listedCommandBytes), Background: r.Background, State: Waiting, Since: p.Accepted.UTC(), handle: h,
	}
	job.handle.Work = origin.Work[:]
	if claim := p.State.Claim; claim != nil && !claim.Restored {
		job.State, job.Node, job.Since = Running, claim.Node, p.State.Stored.UTC()
	}
	return job, true
}

// names reports whether a handle is that of the request with this hash and work, or of a retry of it.
func names(h handle.Handle, hash, work []byte) bool {
	return bytes.HasPrefix(hash, h.Hash) || bytes.HasPrefix(work, h.Hash) || h.Work != nil && bytes.HasPrefix(work, h.Work)
}

// Cancel kills or withdraws any agent's job, and returns the status of its result. It does nothing to one that has finished.
func (js Jobs) Cancel(ctx context.Context, task string) (wire.Status, error) {
	h, err := handle.Parse(task)
	if err != nil {
		return "", err
	}
	jobs, err := js.List(ctx, Whose{})
	if err != nil {
		return "", err
	}
	for _, job := range jobs {
		if job.ID == h.ID && names(h, job.handle.Hash, job.handle.Work) {
			return js.cancel(ctx, job)
		}
	}
	keys, err := js.fleet.Keys().List(ctx, Whose{})
	if err != nil {
		return "", err
	}
	asked := map[Whose]bool{}
	for _, key := range keys { // a handle does not say whose it is
		if whose := (Whose{key.Tenant, key.Name}); !asked[whose] {
			asked[whose] = true
			if status := js.statusOf(ctx, whose, h); status != "" {
				return status, nil
			}
		}
	}
	return "", wire.Errorf(wire.CodeNotFound, "the fleet has no such task; `yardctl jobs` lists those that run or wait")
}

func (js Jobs) cancel(ctx context.Context, job Job) (wire.Status, error) {
	h := job.handle
	if err := js.fleet.conn.Directory().PutKey(ctx, js.fleet.identity.Signer.Record); err != nil {
		return "", err
	}
	result, err := send(ctx, js.fleet, queue.Place{Tenant: job.Tenant, Agent: job.Agent, Scope: h.Scope(job.Tenant, job.Agent)}, &wire.ExecutionRequest{
		Op: wire.OpCancel, Profile: h.Profile, User: h.User, Session: h.Session, Target: h.ID, TargetHash: h.Hash,
	})
	switch {
	case err != nil:
		return "", err
	case result.Error != nil && result.Error.Code == wire.CodePermissionDenied:
		return "", fmt.Errorf("the job's worker is too old to take an operator's cancel; upgrade it, or revoke the agent's key: %w", result.Error)
	case result.Error != nil:
		return "", result.Error
	}
	return cmp.Or(js.statusOf(ctx, Whose{job.Tenant, job.Agent}, h), wire.StatusCancelled), nil // a replica may lag
}

// statusOf returns that of an agent's result for a handle, or "" if it finds none.
func (js Jobs) statusOf(ctx context.Context, whose Whose, h handle.Handle) wire.Status {
	state, _ := js.fleet.conn.ActingFor(whose.Tenant, whose.Agent).Fetch(ctx, h.Scope(whose.Tenant, whose.Agent), queue.SlotOfID(h.ID))
	result, err := state.OpenResult(js.fleet.identity.Trust)
	if err != nil || !names(h, result.Request[:], cmp.Or(result.Origin, &wire.Origin{}).Work[:]) {
		return ""
	}
	return result.Status
}
