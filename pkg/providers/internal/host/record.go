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
	return &providers.Volume{Disk: filepath.Dir(p.Volume), Folders: []string{p.Volume}, Guest: func() int { return p.Guest().Pid }}
}

// Store writes v as JSON to a file that lasts until the sandbox is stopped. It never leaves only part of one.
func (p Place) Store(name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	path := filepath.Join(p.Run, name)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Load reads what Store wrote. It leaves v as it is if the file is missing or cut short.
func (p Place) Load(name string, v any) error {
	data, err := os.ReadFile(filepath.Join(p.Run, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = json.Unmarshal(data, v)
	return nil
}

// readRecord returns nil if there is no record, or only part of one: no guest
// gets its configuration before its record is whole.
func (p Place) readRecord() (*record, error) {
	var r record
	if err := p.Load(recordFile, &r); err != nil || r.Guest.Pid <= 0 {
		return nil, err
	}
	return &r, nil
}

// Guest returns the process of the sandbox's guest, or the zero Identity if none is known to be running.
func (p Place) Guest() process.Identity {
	if r, _ := p.readRecord(); r != nil && r.Guest.Running() {
		return r.Guest
	}
	return process.Identity{}
}
