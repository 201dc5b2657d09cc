package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// checkpointLife keeps a model's snapshots from filling its tenant's quota for good.
	checkpointLife = 24 * time.Hour
	// checkpointPrefix starts their names, which tells them from a person's.
	checkpointPrefix = "mcp-checkpoint/"
	// maxSuggested is how many snapshots are named to a model that has a wrong id.
	maxSuggested = 10

	noticeCheckpointsLeft wire.NoticeCode = "checkpoints_left"
)

func (s *server) addSnapshotTools() {
	addTool(s, &sdk.Tool{
		Name: "snapshot_sandbox", Title: "Take a checkpoint", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
		Description: "Take a checkpoint of the sandbox's files and installed packages before a risky step, and get a snapshot_id for restore_sandbox. " +
			"It lasts for a day, and holds no processes or variables.",
	}, takeCheckpoint)
	addTool(s, &sdk.Tool{
		Name: "restore_sandbox", Title: "Go back to a checkpoint", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)},
		Description: "Put all of the sandbox's files back to a checkpoint. Its background jobs, shells and variables are lost. " +
			"You get a snapshot_id of the files as they were, to undo this with.",
	}, restore)
}

// newCheckpoint makes up the name, since one that a model chose could take a person's from its snapshot.
func newCheckpoint() wire.SnapshotOptions {
	return wire.SnapshotOptions{Name: checkpointPrefix + strings.ToLower(rand.Text()), Keep: wire.MillisOf(checkpointLife)}
}

// locateSnapshots refuses a sandbox that is not the session's own: a restore there would reach other sessions' files.
func locateSnapshots(ctx context.Context, c *call, in placeArgs) (place, error) {
	p, err := c.locate(ctx, in)
	if err == nil && !takesSnapshots(p.profile) {
		err = advise(wire.Errorf(wire.CodeCapabilityUnsupported, "the profile %q has no checkpoints: they need a sandbox for each session, and a provider with snapshots", p.profile.Name),
			"Copy what you want to keep with run_command, or use git.")
	}
	return p, err
}

func takeCheckpoint(ctx context.Context, c *call, in placeArgs) (outcome, error) {
	p, err := locateSnapshots(ctx, c, in)
	if err != nil {
		return outcome{}, err
	}
	return runOnSandbox(ctx, c, p, client.CreateSnapshot(newCheckpoint())), nil
}

type restoreArgs struct {
	Snapshot string `json:"snapshot_id" jsonschema:"From snapshot_sandbox, or from the restore that you want to undo."`
	placeArgs
}

func restore(ctx context.Context, c *call, in restoreArgs) (outcome, error) {
	p, err := locateSnapshots(ctx, c, in.placeArgs)
	if err != nil {
		return outcome{}, err
	}
	reachable, err := reachableSnapshots(ctx, c)
	if err != nil {
		return outcome{}, err
	}
	i := slices.IndexFunc(reachable, func(s client.Snapshot) bool { return s.ID == in.Snapshot || s.Name != "" && s.Name == in.Snapshot })
	if i < 0 {
		return outcome{}, advise(wire.Errorf(wire.CodeNotFound, "the snapshot %.80q is unknown, or has expired", in.Snapshot), suggestSnapshots(reachable, p))
	}
	return runOnSandbox(ctx, c, p, client.RestoreAndSave(reachable[i].ID, newCheckpoint())), nil
}

// runOnSandbox runs an action that does not make a sandbox. The default session is always valid, so it gets one if it has none.
func runOnSandbox(ctx context.Context, c *call, p place, action client.Action) outcome {
	o := c.options(p)
	result := c.run(ctx, action, o)
	if p.session != c.Session || wire.CodeOf(result.Err()) != wire.CodeNotFound {
		return p.outcome(result)
	}
	made := c.run(ctx, client.Mkdir("."), o)
	if made.Error != nil {
		return p.outcome(made)
	}
	result = c.run(ctx, action, o)
	result.Notices = slices.Concat(made.Notices, result.Notices)
	return p.outcome(result)
}

// reachableSnapshots lists those that were taken of the sessions which the model can reach, oldest first.
func reachableSnapshots(ctx context.Context, c *call) ([]client.Snapshot, error) {
	all, err := c.fleet.offer(ctx, "")
	if err != nil {
		return nil, err
	}
	offered := c.narrow(all)
	snapshots, err := c.caller.Client.Snapshots(c.caller.Options("", "")).List(ctx)
	return slices.DeleteFunc(snapshots, func(s client.Snapshot) bool {
		// Another user may share a snapshot of a session with the same name.
		return s.User != c.User || !c.hasSession(s.Session) || offered.profile(s.Profile) == nil
	}), err
}

func (p place) madeSnapshot(s client.Snapshot) bool {
	return s.Session == p.session && s.Profile == p.profile.Name
}

func suggestSnapshots(reachable []client.Snapshot, p place) string {
	var lines []string
	for _, s := range slices.Backward(reachable) {
		if p.madeSnapshot(s) && len(lines) < maxSuggested {
			lines = append(lines, fmt.Sprintf("%s, taken %s", s.ID, s.Created.Time().UTC().Format(time.RFC3339)))
		}
	}
	if lines == nil {
		return "This session has no checkpoint. snapshot_sandbox takes one."
	}
	return "The newest checkpoints of this session are:" + bullet + strings.Join(lines, bullet)
}

// removeCheckpoints leaves the snapshots that a person took of the session.
func removeCheckpoints(ctx context.Context, c *call, p place) error {
	reachable, err := reachableSnapshots(ctx, c)
	if err != nil {
		return err
	}
	for _, s := range reachable {
		if !p.madeSnapshot(s) || !strings.HasPrefix(s.Name, checkpointPrefix) {
			continue
		}
		_, err := c.caller.Run(ctx, client.RemoveSnapshot(s.ID), c.caller.Options(p.profile.Name, ""))
		if err != nil && wire.CodeOf(err) != wire.CodeNotFound {
			return err
		}
	}
	return nil
}

// describeCheckpoint words the result of a snapshot or a restore. It needs only the result, which may come from check_sandbox_task.
func describeCheckpoint(r *client.Result) string {
	if slices.ContainsFunc(r.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeFilesRestored }) {
		return "Restored the files. Processes, background jobs, shells and variables are gone, so start again what you need. " +
			"To undo this, call restore_sandbox with the files as they were.\nsnapshot_id: " + r.Snapshot.ID
	}
	return "Took a checkpoint of the files. To go back to it, call restore_sandbox.\nsnapshot_id: " + r.Snapshot.ID
}
