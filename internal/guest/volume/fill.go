package volume

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// New files pass through these folders of State, by renames. The volume's own folders stay, since they may be mounted.
// After a kill, what is staged is dropped, and what has got further is finished.
const (
	staged = "staged" // they are being unpacked
	whole  = "whole"  // the old files are being removed
	moving = "moving" // they are being moved into place
)

func (v Volume) makeStage() error {
	top := v.state(staged)
	var err error
	for _, folder := range v.folders(top).Folders {
		if exists(folder.Path) {
			continue
		}
		err = errors.Join(err, os.MkdirAll(folder.Path, 0o755))
		if v.Lower != "" {
			err = errors.Join(err, os.Lchown(folder.Path, v.FirstID, v.FirstID))
		}
	}
	if v.Lower != "" {
		root := filepath.Join(top, Root)
		err = errors.Join(err, os.MkdirAll(filepath.Join(root, Upper), 0o755), os.MkdirAll(filepath.Join(root, Work), 0o700),
			os.WriteFile(filepath.Join(root, FilledMark), nil, 0o600))
	}
	return err
}

// stage unpacks a layer on top of those that are staged.
func (v Volume) stage(root bool, layer io.Reader) error {
	if err := v.makeStage(); err != nil {
		return err
	}
	if v.Lower != "" {
		return v.unpackConfined(root, layer)
	}
	return changes.Unpack(context.Background(), layer, v.folders(v.state(staged)))
}

// replace puts the staged files, which are tree, in place of the volume's.
func (v Volume) replace(tree wire.Tree, serial uint64) error {
	if err := v.makeStage(); err != nil {
		return err
	}
	if err := save(filepath.Join(v.state(staged), serialFile), serial); err != nil {
		return err
	}
	if err := syncDisk(v.state(staged)); err != nil {
		return err
	}
	if err := os.Rename(v.state(staged), v.state(whole)); err != nil {
		return err
	}
	if err := v.finishReplacing(); err != nil {
		return err
	}

	filled := index{Tree: tree}
	var err error
	if filled.Volume, err = changes.Scan(context.Background(), v.folders(v.Path)); err == nil && v.Lower != "" {
		filled.Root, err = changes.Scan(context.Background(), v.upper())
	}
	if err == nil {
		_ = save(v.state(indexFile), []index{filled}) // without one, the next snapshot packs everything
	}
	return nil
}

// finishReplacing does whatever is left of a replacement. It can be cut short and called again at any point.
func (v Volume) finishReplacing() error {
	if exists(v.state(whole)) {
		if err := os.RemoveAll(v.state(indexFile)); err != nil {
			return err
		}
		if err := v.eachFolder(whole, emptyFolder); err != nil {
			return err
		}
		if err := os.Rename(v.state(whole), v.state(moving)); err != nil {
			return err
		}
	}
	if serial := filepath.Join(v.state(moving), serialFile); exists(serial) {
		if err := v.eachFolder(moving, moveChildren); err != nil {
			return err
		}
		if err := os.Rename(serial, v.state(serialFile)); err != nil {
			return err
		}
	}
	return archive.RemovePath(v.state(moving))
}

// eachFolder passes each folder of new files to do, with the volume's own of that name.
func (v Volume) eachFolder(stage string, do func(from, to string) error) error {
	for _, name := range []string{Workspace, Home, Temp, Root} {
		if from := filepath.Join(v.state(stage), name); exists(from) {
			if err := do(from, filepath.Join(v.Path, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func emptyFolder(_, folder string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return archive.Empty(folder)
}

// moveChildren also gives to the mode and owner of from. A /tmp keeps its own, which suit the back end.
func moveChildren(from, to string) error {
	top, err := os.Lstat(from)
	if err != nil {
		return err
	}
	unlock(from)
	children, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, child := range children {
		source, target := filepath.Join(from, child.Name()), filepath.Join(to, child.Name())
		mode, unlocked := unlock(source) // a folder's ".." changes
		err := os.Rename(source, target)
		if err == nil && unlocked {
			err = os.Chmod(target, mode)
		}
		if err != nil {
			return err
		}
	}
	if name := filepath.Base(to); name == Temp || name == Root {
		return nil
	}
	owner, _ := top.Sys().(*syscall.Stat_t)
	return errors.Join(os.Lchown(to, int(owner.Uid), int(owner.Gid)), os.Chmod(to, top.Mode()), os.Chtimes(to, top.ModTime(), top.ModTime()))
}

// unlock opens a folder to its owner, and returns the mode that it had.
func unlock(path string) (mode fs.FileMode, changed bool) {
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() || info.Mode()&0o700 == 0o700 || os.Geteuid() == 0 {
		return 0, false
	}
	return info.Mode(), os.Chmod(path, info.Mode()|0o700) == nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
