package host

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The state directory's folders, and the files in Place.Run.
const (
	volumesFolder = "volumes"
	guestsFolder  = "guests"

	recordFile = "guest.json"
	logFile    = "guest.log"
	socketFile = "guest.sock"
)

// copyFile repeats the record in Place.Volume, so that no volume is taken for unused because Place.Run is damaged or deleted.
const copyFile = "guest.copy.json"

// FilledFolder holds the jobs' files in a volume that was made from a snapshot, so that no layer can name one of the worker's.
const FilledFolder = "files"

// A Place is where one sandbox's files are on the host.
type Place struct {
	Scope wire.Digest
	// Volume lasts until the sandbox is destroyed, and Run until it is stopped.
	// They are apart so that a guest is still found when its volume is deleted.
	Volume, Run string
	// filled says that the volume was made from a snapshot.
	filled bool
}

// Files returns the folder that holds Workspace, Home and Temp.
func (p Place) Files() string {
	if p.filled {
		return filepath.Join(p.Volume, FilledFolder)
	}
	return p.Volume
}

// Workspace returns the folder that jobs start in.
func (p Place) Workspace() string { return filepath.Join(p.Files(), "workspace") }

// Home returns the home folder of the sandbox's user.
func (p Place) Home() string { return filepath.Join(p.Files(), "home") }

// Temp returns the folder for the sandbox's temporary files.
func (p Place) Temp() string { return filepath.Join(p.Files(), "tmp") }

// PlaceOf returns the place of a sandbox in a state directory.
func PlaceOf(dir string, handle providers.Handle) (Place, error) {
	name := string(handle)
	place := Place{Volume: filepath.Join(dir, volumesFolder, name), Run: filepath.Join(dir, guestsFolder, name)}
	scope, _ := hex.DecodeString(name)
	copy(place.Scope[:], scope)
	if place.Scope.String() != name {
		return Place{}, fmt.Errorf("%.80q is not the handle of a sandbox on this machine", name)
	}
	return place.Refreshed(), nil
}

// Refreshed returns the place as it is once its volume has been replaced.
func (p Place) Refreshed() Place {
	p.filled = exists(filepath.Join(p.Volume, FilledFolder))
	return p
}

func allPlaces(dir string) ([]Place, error) {
	var places []Place
	seen := map[wire.Digest]bool{}
	for _, folder := range []string{volumesFolder, guestsFolder} {
		entries, err := os.ReadDir(filepath.Join(dir, folder))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if place, err := PlaceOf(dir, providers.Handle(entry.Name())); err == nil && !seen[place.Scope] {
				places, seen[place.Scope] = append(places, place), true
			}
		}
	}
	return places, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (p Place) intact() bool { return exists(p.Workspace()) && exists(p.Home()) }

// make makes what is missing.
func (p Place) make() error {
	return errors.Join(
		os.MkdirAll(p.Run, 0o700), os.MkdirAll(p.Volume, 0o700), os.MkdirAll(p.Home(), 0o755), os.MkdirAll(p.Workspace(), 0o755),
		os.MkdirAll(p.Temp(), 0o700), os.Chmod(p.Temp(), 0o777|fs.ModeSticky), // a job may have closed it
	)
}

// complaint returns the start of what the guest wrote to its stderr.
func (p Place) complaint() string {
	log, err := os.Open(filepath.Join(p.Run, logFile))
	if err != nil {
		return ""
	}
	defer log.Close()
	text, _ := io.ReadAll(io.LimitReader(log, 1024))
	return strings.TrimSpace(string(text))
}
