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
	Guest       process.Identity `json:"guest"`
	Family      process.Family   `json:"family"`
	Fingerprint string           `json:"fingerprint"`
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

func (p Place) writeRecord(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.Run, recordFile), data, 0o600)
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
