package host

import (
	"encoding/json"
	"errors"
	"fmt"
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
	// Root is nil if the guest has the host's programs.
	Root *Root `json:"root,omitempty"`
}

// volume describes the place to the worker's watch on free space.
func (p Place) volume() *providers.Volume {
	return &providers.Volume{Disk: filepath.Dir(p.Volume), Folders: []string{p.Volume}, Guest: func() int { return p.Guest().Pid }}
}

// Store writes v as JSON to a file that lasts until the sandbox is stopped. It never leaves only part of one.
func (p Place) Store(name string, v any) error { return store(filepath.Join(p.Run, name), v) }

func store(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Load reads what Store wrote. It leaves v as it is if the file is missing or cut short.
func (p Place) Load(name string, v any) error { return load(filepath.Join(p.Run, name), v) }

func load(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = json.Unmarshal(data, v)
	return nil
}

func (p Place) copyPath() string { return filepath.Join(p.Volume, copyFile) }

// keepCopy writes the copy of a record, unless there is one for its guest.
func (p Place) keepCopy(r record) error {
	if copied := p.readCopy(); copied != nil && copied.Guest == r.Guest {
		return nil
	}
	return store(p.copyPath(), r)
}

// readCopy returns nil unless the copy's guest is running: a copy outlasts its guest.
func (p Place) readCopy() *record {
	var r record
	if load(p.copyPath(), &r) != nil || !r.namesGuest() || !r.Guest.Running() {
		return nil
	}
	return &r
}

func (r record) namesGuest() bool { return r.Guest.Pid > 0 && r.Guest.Started != 0 }

var errUnknownGuest = errors.New("the sandbox's guest is running, but its record is missing or damaged")

// readRecord returns nil if the sandbox has no record and no guest. It fails
// with errUnknownGuest if a guest listens all the same, so that none is started beside it.
func (p Place) readRecord() (*record, error) {
	var r record
	if err := p.Load(recordFile, &r); err != nil {
		return nil, err
	}
	if r.namesGuest() {
		return &r, nil
	}
	if copied := p.readCopy(); copied != nil {
		return copied, nil
	}
	conn, err := dial(p.Run)
	if err == nil {
		conn.Close()
	} else if !errors.Is(err, providers.ErrUnresponsive) {
		return nil, nil
	}
	return nil, fmt.Errorf("%w: %s; trying again will help once the operator has ended the process that has %s open beside it",
		errUnknownGuest, filepath.Join(p.Run, recordFile), logFile)
}

// Guest returns the process of the sandbox's guest, or the zero Identity if none is known to be running.
func (p Place) Guest() process.Identity {
	if r, _ := p.readRecord(); r != nil && r.Guest.Running() {
		return r.Guest
	}
	return process.Identity{}
}
