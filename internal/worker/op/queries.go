package op

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// These bound the records that one query reads, and the terms that it returns.
const sessionsPerPage, termsBytesPerPage = 500, 128 << 10

// listSessions lists those of one agent and user.
func listSessions(ctx context.Context, services *job.Services, r *admission.Request) (*wire.Result, error) {
	result, read, size := completed(), 0, 0
	add := func(s *queue.SandboxRecord) {
		if s == nil || s.Mode == wire.PerCall || s.Tenure.Over(time.Now()) || s.User != r.Body.User || !r.Key.MayUse(s.Profile) || cmp.Or(r.Body.Profile, s.Profile) != s.Profile {
			return
		}
		down := s.Node != "" && !services.Lives(s.Node)
		result.Sessions = append(result.Sessions, wire.SessionInfo{
			Session: s.Session, Profile: s.Profile, User: s.User, Awake: s.Boot != "" && !down, NodeDown: down, Node: s.Node,
			Created: s.Created, LastUsed: s.LastUsed, Tenure: s.Tenure, Image: s.Image().Pinned, From: cmp.Or(s.Base().Restored, s.Base().Origin.ID),
		})
		if s.Tenure != nil {
			size += len(wire.Marshal(s.Tenure.Terms))
		}
	}
	if r.Body.Session != "" {
		record, err := services.Catalog.Read(ctx, r.Place)
		if queue.IsRefused(err) {
			return admission.Refused(wire.AsError(err, wire.CodeInternal)), nil
		}
		add(record.Sandbox)
		return result, err
	}
	after, _ := strconv.ParseUint(r.Body.After, 10, 64) // empty starts at the beginning
	return result, services.Catalog.Visit(ctx, r.Place.Tenant, r.Place.Agent, after, func(_ queue.Place, record queue.Record, revision uint64) bool {
		add(record.Sandbox)
		read++
		if read == sessionsPerPage || size > termsBytesPerPage {
			result.Next = strconv.FormatUint(revision, 10)
		}
		return result.Next == ""
	})
}

// listExtensions lists the tenant's.
func listExtensions(ctx context.Context, services *job.Services, r *admission.Request) (*wire.Result, error) {
	if services.Runtime == nil {
		return admission.Refused(wire.Errorf(wire.CodePermissionDenied, "extensions are off (extensions.enabled); trying again will not help")), nil
	}
	builds, err := services.Registry.Builds(ctx, r.Place.Tenant)
	result := completed()
	for _, b := range builds {
		result.Extensions = append(result.Extensions, b.Info())
	}
	return result, err
}
