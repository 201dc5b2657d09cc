package client

import (
	"encoding/json"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Snapshot is a session's files at one instant. It holds no process. Wherever one is named, its id or its name will do.
type Snapshot struct{ wire.SnapshotInfo }

// MarshalJSON gives what `submit snapshot list --json` prints of it.
func (s Snapshot) MarshalJSON() ([]byte, error) {
	out := struct {
		ID      string    `json:"id"`
		Name    string    `json:"name,omitempty"`
		User    string    `json:"user,omitempty"`
		Shared  bool      `json:"shared"`
		Profile string    `json:"profile,omitempty"`
		Session string    `json:"session,omitempty"`
		Created time.Time `json:"created"`
		Expires time.Time `json:"expires,omitzero"`
		Image   string    `json:"image,omitempty"`
		HasRoot bool      `json:"has_root,omitempty"`
		Bytes   int64     `json:"bytes"`
		Added   int64     `json:"added_bytes"`
	}{
		ID: s.ID, Name: s.Name, User: s.User, Shared: s.Shared, Profile: s.Profile, Session: s.Session,
		Created: s.Created.Time().UTC(), Image: s.Image, HasRoot: s.HasRoot, Bytes: s.Bytes, Added: s.Added,
	}
	if s.Expires != 0 {
		out.Expires = s.Expires.Time().UTC()
	}
	return json.Marshal(out)
}

// CreateSnapshot stores the session's files, in its turn, and describes them in Result.Snapshot.
// Background jobs and contexts are paused meanwhile, and then go on.
func CreateSnapshot(save wire.SnapshotOptions) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpSnapshot, Save: &save}}
}

// StartFrom makes a new session from a snapshot, and runs nothing. The session is only a record until its
// first request, which can go to any node. Options.From does the same as a part of that request.
func StartFrom(snapshot string) Action { return onSnapshot(wire.OpFork, snapshot) }

// Restore ends the session's processes, and puts its files back to a snapshot. Result.Snapshot has them as they were.
func Restore(snapshot string) Action { return onSnapshot(wire.OpRestore, snapshot) }

// RestoreAndSave is Restore, and says how the snapshot of the files as they were is kept.
func RestoreAndSave(snapshot string, save wire.SnapshotOptions) Action {
	a := Restore(snapshot)
	a.request.Save = &save
	return a
}

// RemoveSnapshot removes a snapshot. The sessions that were made from it keep their files.
func RemoveSnapshot(snapshot string) Action { return onSnapshot(wire.OpRemoveSnapshot, snapshot) }

// Export writes a snapshot to a local file as a tar of an OCI image layout, whole or not at all.
func Export(snapshot, local string) Action { return withLocal(ReadExport(snapshot), local) }

// ReadExport gives that tar to Options.Stdout.
func ReadExport(snapshot string) Action { return onSnapshot(wire.OpExport, snapshot) }

// Import makes a snapshot of a local tar that Export wrote, and describes it in Result.Snapshot.
func Import(local string, save wire.SnapshotOptions) Action {
	return withLocal(Action{request: wire.ExecutionRequest{Op: wire.OpImport, Save: &save}}, local)
}

// ImportFrom is Import for a tar that is not a file. It is read twice.
func ImportFrom(tar *io.SectionReader, save wire.SnapshotOptions) Action {
	return Action{content: tar, request: wire.ExecutionRequest{Op: wire.OpImport, Save: &save}}
}

func onSnapshot(op wire.Op, snapshot string) Action {
	return Action{request: wire.ExecutionRequest{Op: op, Snapshot: snapshot}}
}
