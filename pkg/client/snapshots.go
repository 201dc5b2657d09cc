package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sourcegraph/conc/iter"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// MaxForks bounds the sessions of one Fork.
	MaxForks = 1000
	// forksAtOnce keeps a large Fork from filling its tenant's queue.
	forksAtOnce = 32
)

// Snapshots has the work on snapshots that is not one Action.
type Snapshots struct {
	client  *Client
	options Options
}

// Snapshots reaches those that o.User may use: that user's own, and the shared ones. Only Fork and Prune heed the other options.
func (c *Client) Snapshots(o Options) Snapshots { return Snapshots{c, o} }

// List returns them all but the steps of builds, oldest first.
func (s Snapshots) List(ctx context.Context) ([]Snapshot, error) {
	return s.query(ctx, &wire.ExecutionRequest{})
}

// Find returns the one with an id or a name, or nil. It finds a build's step too.
func (s Snapshots) Find(ctx context.Context, snapshot string) (*Snapshot, error) {
	if snapshot == "" { // which would match all
		return nil, wire.Errorf(wire.CodeInvalidRequest, "the snapshot's id or name is empty")
	}
	found, err := s.query(ctx, &wire.ExecutionRequest{Snapshot: snapshot, Steps: true})
	if len(found) > 0 {
		return &found[0], nil
	}
	if wire.CodeOf(err) == wire.CodeNotFound {
		return nil, nil
	}
	return nil, err
}

// Prune removes the user's own snapshots that have neither a name nor an expiry, and with cache the steps
// of the user's builds too. It returns those that it removed, also with an error.
func (s Snapshots) Prune(ctx context.Context, cache bool) ([]Snapshot, error) {
	removed := []Snapshot{}
	all, err := s.query(ctx, &wire.ExecutionRequest{Steps: cache})
	if err != nil {
		return removed, err
	}
	o := s.options
	o.ID, o.Detach = "", false // each removal is a request of its own, whose outcome we need
	for _, snapshot := range all {
		wanted := !snapshot.Step && (snapshot.Name != "" || snapshot.Expires != 0)
		if wanted || snapshot.User != o.User {
			continue
		}
		result, err := s.client.Do(ctx, RemoveSnapshot(snapshot.ID), o)
		switch {
		case wire.CodeOf(err) == wire.CodeNotFound: // it has gone since the list
		case err != nil:
			return removed, err
		case result.Status != wire.StatusCompleted:
			return removed, wire.Errorf(wire.CodeExpired, "the request to remove %s was left %s", snapshot.ID, result.Status)
		default:
			removed = append(removed, snapshot)
		}
	}
	return removed, nil
}

func (s Snapshots) query(ctx context.Context, request *wire.ExecutionRequest) ([]Snapshot, error) {
	request.Op, request.User = wire.OpSnapshots, s.options.User
	if err := cmp.Or(request.Validate(), s.client.checkKey(request)); err != nil {
		return nil, err
	}
	byID := map[string]Snapshot{}
	for more := true; more; more = request.After != "" {
		page, err := s.client.queryAble(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, info := range page.Snapshots {
			byID[info.ID] = Snapshot{info}
		}
		request.After = page.Next
	}
	all := slices.AppendSeq([]Snapshot{}, maps.Values(byID))
	slices.SortFunc(all, func(a, b Snapshot) int { return cmp.Or(cmp.Compare(a.Created, b.Created), strings.Compare(a.ID, b.ID)) })
	return all, nil
}

// Fork takes one snapshot of the options' session, and starts each of some new sessions from it.
//
// Its contract is that of Do. The Result is the snapshot's, and its Forks have that of each new session, in order.
// If any of those was not made, it is failed, and its error says which were. With an ID among the options, a
// repeat takes no second snapshot and makes no session twice, so it finishes a Fork that was broken off.
func (s Snapshots) Fork(ctx context.Context, save wire.SnapshotOptions, sessions ...string) (*Result, error) {
	source := s.options
	source.Session = cmp.Or(source.Session, DefaultSession)
	source.Mounts = nil // they are for the new sessions
	if err := s.checkFork(source.Session, sessions); err != nil {
		return (&Result{ID: source.ID, Session: source.Session}).refused(err)
	}
	result, err := s.client.Do(ctx, CreateSnapshot(save), source)
	if err != nil || result.Status != wire.StatusCompleted || result.Snapshot == nil {
		return result, err
	}
	result.Forks = iter.Mapper[string, *Result]{MaxGoroutines: forksAtOnce}.Map(sessions, func(session *string) *Result {
		o := s.options
		o.Session, o.Progress, o.Existing = *session, nil, false
		if o.ID != "" { // a digest, so that it is short enough, and is no id that the session's later requests may want
			o.ID = fmt.Sprintf("fork-%.16x", sha256.Sum256([]byte(result.Snapshot.ID)))
		}
		made, _ := s.client.Do(ctx, StartFrom(result.Snapshot.ID), o) // the result holds the error
		return made
	})
	if why := forkFailure(result); why != nil {
		return result.fail(wire.StatusFailed, why, contextError(ctx))
	}
	return result, nil
}

// checkFork finds a bad name before the snapshot is taken.
func (s Snapshots) checkFork(source string, sessions []string) error {
	switch {
	case s.options.Detach:
		return wire.Errorf(wire.CodeInvalidRequest, "a fork cannot be detached: nobody would make the new sessions")
	case len(sessions) == 0:
		return wire.Errorf(wire.CodeInvalidRequest, "a fork needs the name of at least one new session")
	case len(sessions) > MaxForks:
		return wire.Errorf(wire.CodeTooLarge, "the fork names %d new sessions; the limit is %d", len(sessions), MaxForks)
	}
	named := map[string]bool{source: true}
	for _, session := range sessions {
		if session == "" {
			return wire.Errorf(wire.CodeInvalidRequest, "the name of a new session is empty")
		}
		if named[session] {
			return wire.Errorf(wire.CodeInvalidRequest, "the fork names the session %.100q twice", session)
		}
		named[session] = true
		trial := wire.ExecutionRequest{Op: wire.OpFork, Profile: "default", Session: session, Snapshot: "any", Mounts: s.options.Mounts}
		if err := trial.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// forkFailure returns nil if all of the sessions were made. Otherwise it has the code of the first that was not.
func forkFailure(r *Result) *wire.Error {
	var made, missed []string
	var first *wire.Error
	for _, fork := range r.Forks {
		if fork.Status == wire.StatusCompleted {
			made = append(made, fork.Session)
			continue
		}
		missed = append(missed, fork.Session)
		first = cmp.Or(first, fork.Error, wire.Errorf(wire.CodeExpired, "its request was left %s", fork.Status))
	}
	if first == nil {
		return nil
	}
	return &wire.Error{Code: first.Code, Message: fmt.Sprintf("%q: %s; made from the snapshot %s: %s; not made: %s",
		missed[0], first.Message, r.Snapshot.ID, someNames(made), someNames(missed))}
}

func someNames(names []string) string {
	const most = 20
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%q", names)
}
