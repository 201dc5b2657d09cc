package worker

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// These bound the records that one query reads, and the terms that it returns.
const sessionsPerPage, termsBytesPerPage = 500, 128 << 10

// Query implements queue.Handler: it lists a tenant's extensions, or the sessions of one agent and user.
func (m *member) Query(ctx context.Context, place queue.Place, message []byte) ([]byte, error) {
	t, err := m.admit(ctx, &queue.Entry{Place: place, Message: message})
	if err != nil {
		return nil, err
	}
	if t.id != "" && queue.PassesFullLog(t.envelope) { // its sender asks for room in the log, and then publishes it there
		return m.seal(t, &wire.Result{Status: wire.StatusPending}), m.queue.MakeRoom(ctx, place.Tenant, len(message))
	}
	if t.refusal == nil && !t.request.Op.IsQuery() {
		t.refusal = wire.Errorf(wire.CodeInvalidRequest, "%s is not a query; publish it to the session's log", t.request.Op)
	}
	if t.refusal != nil {
		result := refused(t.refusal)
		sealed := m.seal(t, result)
		if m.logRefusal(t, t.refusal); t.refusal.Code == wire.CodePermissionDenied {
			m.audit(t, result, queue.State{}, nil)
		}
		return sealed, nil
	}

	if t.request.Op == wire.OpExtensions {
		result, err := m.listExtensions(ctx, place.Tenant)
		return m.seal(t, result), err
	}

	result, err := m.listSessions(ctx, t)
	return m.seal(t, result), err
}

func (m *member) listSessions(ctx context.Context, t *ticket) (*wire.Result, error) {
	result, read, size := &wire.Result{Status: wire.StatusCompleted}, 0, 0
	add := func(s *queue.SandboxRecord) {
		if s == nil || s.Mode == wire.PerCall || s.Tenure.Over(time.Now()) || s.User != t.request.User || !t.key.MayUse(s.Profile) || cmp.Or(t.request.Profile, s.Profile) != s.Profile {
			return
		}
		result.Sessions = append(result.Sessions, wire.SessionInfo{
			Session: s.Session, Profile: s.Profile, User: s.User, Awake: s.Boot != "", Node: s.Node, Created: s.Created, LastUsed: s.LastUsed, Tenure: s.Tenure,
		})
		if s.Tenure != nil {
			size += len(wire.Marshal(s.Tenure.Terms))
		}
	}
	if t.request.Session != "" {
		r, err := m.queue.Record(ctx, t.place)
		add(r.Sandbox)
		return result, err
	}
	after, _ := strconv.ParseUint(t.request.After, 10, 64) // empty starts at the beginning
	return result, m.queue.Records(ctx, t.place.Tenant, t.place.Agent, after, func(_ queue.Place, r queue.Record, revision uint64) bool {
		add(r.Sandbox)
		if read++; read == sessionsPerPage || size > termsBytesPerPage {
			result.Next = strconv.FormatUint(revision, 10)
		}
		return result.Next == ""
	})
}

// listExtensions answers the query.
func (m *member) listExtensions(ctx context.Context, tenant string) (*wire.Result, error) {
	if m.extensions == nil {
		return refused(wire.Errorf(wire.CodePermissionDenied, "extensions are off (extensions.enabled); trying again will not help")), nil
	}
	builds, err := m.registry.Builds(ctx, tenant)
	result := &wire.Result{Status: wire.StatusCompleted}
	for _, b := range builds {
		result.Extensions = append(result.Extensions, b.Info())
	}
	return result, err
}
