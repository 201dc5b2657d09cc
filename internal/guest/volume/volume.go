// Package volume captures and fills the volume of a sandbox in a container, at a worker's word.
package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The folders of a volume.
const (
	Workspace = "workspace"
	Home      = "home"
	Temp      = "tmp"
	// Root holds a writable root's overlay: its Upper and Work, and FilledMark if a snapshot has been put there.
	Root       = "root"
	Upper      = "upper"
	Work       = "work"
	FilledMark = "filled"
	// State holds this package's own files.
	State = "snapshots"
)

// The files in State.
const (
	serialFile = "serial"
	indexFile  = "index"
)

// A snapshot leaves out what a guest writes for the broker, and writes again in a fork.
var (
	NotInVolume = []string{Temp + "/.sandyard"}
	NotInRoot   = []string{".sandyard", "etc/sudoers.d/sandyard", "etc/profile.d/sandyard.sh", "etc/apt/apt.conf.d/00sandyard"}
)

// A Volume is the folder that holds a sandbox's files.
type Volume struct {
	Path string
	// Lower is set if the root is writable, and holds the image. Id 0 of the sandbox is then FirstID, and there are IDs in all.
	// Otherwise every file belongs to this process's user.
	Lower        string
	FirstID, IDs int
}

func (v Volume) state(name string) string { return filepath.Join(v.Path, State, name) }

func (v Volume) owners() changes.Owners {
	if v.Lower == "" {
		return changes.Owners{AgentOnly: true}
	}
	// The second range is for files from before the root was writable.
	ids := changes.IDMap{{Disk: v.FirstID, Size: v.IDs}, {Size: v.IDs}}
	return changes.Owners{UIDs: ids, GIDs: ids}
}

// folders describes the workspace, the home and /tmp beneath top.
func (v Volume) folders(top string) changes.Tree {
	tree := changes.Tree{Owners: v.owners(), Skip: NotInVolume}
	for _, name := range []string{Workspace, Home, Temp} {
		tree.Folders = append(tree.Folders, changes.Folder{Name: name, Path: filepath.Join(top, name)})
	}
	return tree
}

// upper describes the changes to a writable root.
func (v Volume) upper() changes.Tree {
	return changes.Tree{Owners: v.owners(), Skip: NotInRoot, Folders: []changes.Folder{{Path: filepath.Join(v.Path, Root, Upper), Upper: changes.TrustedMarks}}}
}

// An index describes the volume's files as they are stored in Tree.
type index struct {
	Tree         wire.Tree
	Volume, Root changes.Index
}

// load leaves value as it is if there is no such file.
func load(path string, value any) (found bool, _ error) {
	encoded, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, wire.Unmarshal(encoded, value)
}

func save(path string, value any) error {
	if err := os.WriteFile(path+".new", wire.Marshal(value), 0o644); err != nil {
		return errors.Join(err, os.Remove(path+".new"))
	}
	return os.Rename(path+".new", path)
}
