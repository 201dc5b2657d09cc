package host

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// A record describes a guest that has been started. It is not synced, since
// whatever loses it ends the guest too.
type record struct {
	Guest  process.Identity `json:"guest"`
	Family process.Family   `json:"family"`
	fingerprints
	// Uncovered are the hidden paths that were out of the guest's reach when it started.
	Uncovered []string `json:"uncovered,omitempty"`
}

// volume describes the place to the worker's watch on free space.
func (p Place) volume() *providers.Volume {
	return &providers.Volume{Disk: filepath.Dir(p.Volume), Folders: []string{p.Volume}, Guest: func() int {
		if r, _ := p.readRecord(); r != nil && r.Guest.Running() {
			return r.Guest.Pid
		}
		return 0
	}}
}

func (p Place) writeRecord(name string, r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.Run, name), data, 0o600)
}

// replaceRecord never leaves a running guest with only part of a record.
func (p Place) replaceRecord(r record) error {
	const draft = recordFile + ".new"
	if err := p.writeRecord(draft, r); err != nil {
		return err
	}
	return os.Rename(filepath.Join(p.Run, draft), filepath.Join(p.Run, recordFile))
}

// readRecord returns nil if there is no record, or only part of one: no guest
// gets its configuration before its record is whole.
func (p Place) readRecord() (*record, error) {
	data, err := os.ReadFile(filepath.Join(p.Run, recordFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var r record
	if json.Unmarshal(data, &r) != nil || r.Guest.Pid <= 0 {
		return nil, nil
	}
	return &r, nil
}
