package host

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// A record describes a guest that has been started. It is not synced, since
// whatever loses it ends the guest too.
type record struct {
	Guest       process.Identity `json:"guest"`
	Family      process.Family   `json:"family"`
	Fingerprint string           `json:"fingerprint"`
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
