package sandbox

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxNotices is how many can wait in a record, and maxNamesBytes how much one says of processes.
	maxNotices, maxNamesBytes = 16, 1 << 10
	// processesTimeout is how long a stop waits to hear what is running.
	processesTimeout = 2 * time.Second
)

// Restarted tells of a sandbox that has lost its processes.
func Restarted(why string, sandbox *queue.SandboxRecord, p *profile.Profile) wire.Notice {
	kept := "/workspace and the home directory are kept"
	if p != nil && p.Public.WritableRoot && (sandbox.Image().Pinned != "" || p.Public.Capabilities.DefaultImage != "") {
		kept = "/workspace and the changes to its root file system are kept"
	}
	return wire.Notice{Code: wire.NoticeSandboxRestarted, Message: why + ": its processes are gone; " + kept}
}

// whatWasLost compares a sandbox that has just been opened with its record.
func whatWasLost(before *queue.SandboxRecord, now providers.Info, p *profile.Profile) []wire.Notice {
	switch {
	case before.Attached: // nothing there is ours to lose
	case before.Base().Pending: // all its files were in the snapshot
	case now.Created && before.Base().Snapshot != "":
		return []wire.Notice{{
			Code:    wire.NoticeSandboxRecreated,
			Message: "the session's sandbox had been removed, and this is a new one: it has the files of its snapshot, and all changes since are gone",
		}}
	case now.Created:
		return []wire.Notice{{
			Code:    wire.NoticeSandboxRecreated,
			Message: "the session's sandbox had been removed, and this is a new one: its files and installed packages are gone",
		}}
	case before.PartlyDestroyed:
		return []wire.Notice{{
			Code:    wire.NoticeDestroyIncomplete,
			Message: "the removal of this sandbox did not finish, so any of its files may be gone; destroy the session again to start afresh",
		}}
	case before.Ended, before.Boot != "" && before.Boot != now.Boot:
		return []wire.Notice{Restarted("the sandbox was restarted", before, p)}
	}
	return nil
}

// processesEnded names what jobs have left running in a sandbox that is about to stop, if it can tell.
func processesEnded(ctx context.Context, info providers.Info) []wire.Notice {
	if info.Processes == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, processesTimeout)
	defer cancel()
	names, err := info.Processes(ctx)
	if err != nil || len(names) == 0 {
		return nil
	}
	list := strings.Join(names, ", ")
	return []wire.Notice{{
		Code: wire.NoticeProcessesEnded,
		Message: "the sandbox was stopped while no job was running, which ended these processes: " + strings.ToValidUTF8(list[:min(len(list), maxNamesBytes)], "") +
			"; its files are kept, and a background job would have kept it awake",
	}}
}

func expired(sandbox *queue.SandboxRecord) wire.Notice {
	why := "went unused for its profile's destroy_after"
	if sandbox.Tenure.Over(time.Now()) {
		why = "reached the end of its lifetime"
	}
	return wire.Notice{Code: wire.NoticeSandboxExpired, Message: "the session's earlier sandbox " + why + ", and its files have been removed"}
}

// withNotices adds those that are new, and keeps the latest.
func withNotices(have, add []wire.Notice) []wire.Notice {
	all := slices.Clone(have)
	for _, notice := range add {
		if !slices.Contains(all, notice) {
			all = append(all, notice)
		}
	}
	return all[max(0, len(all)-maxNotices):]
}

// Notices are what a session's next job must hear of its sandbox. They wait in the record, and so outlast a hand-over.
type Notices struct {
	Records Records

	mu sync.Mutex
	// repeated have gone to a job whose result may be hours away, so the next job in turn hears them too.
	repeated []wire.Notice
}

// Add stores notices for the next job.
func (n *Notices) Add(ctx context.Context, notices []wire.Notice) error {
	if len(notices) == 0 {
		return nil
	}
	return n.Records.Update(ctx, func(r *queue.Record) { r.Notices = withNotices(r.Notices, notices) })
}

// ForLasting adds those that a background job, a shell or a forward should hear to those that it has.
func (n *Notices) ForLasting(have []wire.Notice) []wire.Notice {
	return withNotices(have, n.Records.Record().Notices)
}

// ForTurn returns those that a job in turn should hear.
func (n *Notices) ForTurn() []wire.Notice {
	n.mu.Lock()
	defer n.mu.Unlock()
	return withNotices(n.repeated, n.Records.Record().Notices)
}

// Told says that notices are safe in the claim of a lasting job, or else in a result.
func (n *Notices) Told(ctx context.Context, notices []wire.Notice, lasting bool) error {
	told := func(notice wire.Notice) bool { return slices.Contains(notices, notice) }
	n.mu.Lock()
	n.repeated = slices.DeleteFunc(n.repeated, told)
	if lasting {
		n.repeated = withNotices(n.repeated, notices)
	}
	n.mu.Unlock()
	if !slices.ContainsFunc(n.Records.Record().Notices, told) {
		return nil
	}
	return n.Records.Update(ctx, func(r *queue.Record) { r.Notices = slices.DeleteFunc(r.Notices, told) })
}

// Forget drops what is only in memory, once the sandbox has been destroyed.
func (n *Notices) Forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.repeated = nil
}
