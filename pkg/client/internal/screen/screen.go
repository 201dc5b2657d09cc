// Package screen decides what of a sandbox's files may land on the agent's machine.
//
// It works on a staged copy, before that is merged into place, and judges each
// name as it will lie: among the local files that are there already.
package screen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Arrival is a file or folder that a get has staged.
type Arrival struct {
	// Staged and Destination are absolute, with no symlink among their parents.
	Staged, Destination string
	// Named is the destination as the caller wrote it, which may pass through another repository.
	Named string
	Umask fs.FileMode
	// Force lets a folder replace local changes.
	Force bool
	// Delete, if set, has Screen find the local files that a folder's merge is to remove. Force lets it take any.
	Delete *Deletion
	// LastCopied, if set, says when a local path last went to a sandbox or came from one. Zero means never.
	LastCopied func(path string) time.Time
	// SameFile gives one number to the names in a folder that are hard links of each other. Staged's parent is then written in too.
	SameFile map[string]int
}

// An entry is one staged file, folder or symlink, as it came.
type entry struct {
	fs.FileInfo
	path string // where it will lie
}

// Screen takes out of the staged copy what must not land, and narrows the modes of
// the rest. It changes no local file. If nothing is left to merge, Staged is gone.
// surplus is for archive.Merge.
func (a Arrival) Screen() (notices []wire.Notice, surplus []string, err error) {
	v := view{staged: a.Staged, destination: a.Destination, mergedSettings: map[string]bool{}, trueFolders: map[string]bool{}}
	entries, err := v.list()
	if err != nil {
		return nil, nil, err
	}
	git, err := leaveOutGitPrograms(v, entries, a.Named)
	if err != nil {
		return nil, nil, err
	}
	links, err := leaveOutEscapingLinks(v, v.remaining(entries))
	if err != nil {
		return nil, nil, err
	}
	if entries[0].IsDir() && !a.Force {
		if err := a.keepLocalChanges(v, v.remaining(entries)); err != nil {
			return nil, nil, err
		}
	}
	surplus, keptForGit, err := a.surplus(v, git, entries)
	if err != nil {
		return nil, nil, err
	}

	if len(keptForGit) > 0 {
		notices = append(notices, wire.Notice{
			Code:    wire.NoticeGitSkipped,
			Message: "kept git's repositories, hooks and settings that the sandbox lacks, which only --force deletes: " + quoteSome(keptForGit),
		})
	}
	if len(git.leftOut) > 0 {
		notices = append(notices, wire.Notice{
			Code:    wire.NoticeGitSkipped,
			Message: "left out git hooks and settings that could run a program here, or would replace your own: " + quoteSome(git.leftOut),
		})
	}
	if len(links) > 0 {
		notices = append(notices, wire.Notice{
			Code:    wire.NoticeSymlinksSkipped,
			Message: fmt.Sprintf("left out %d symlinks that lead outside the folder, such as %.200q", len(links), links[0]),
		})
	}
	entries = v.remaining(entries)
	if err := a.joinHardLinks(v, git, entries); err != nil {
		return nil, nil, err
	}
	return notices, surplus, a.settle(v, entries)
}

// modeOf returns the permission bits that e lands with.
func (a Arrival) modeOf(v view, e entry) fs.FileMode {
	mode := e.Mode().Perm() &^ a.Umask
	if local := v.local(e.path); local != nil && local.Mode().IsRegular() {
		mode &= local.Mode()
	}
	return mode
}

// settle gives each entry its last mode, and each folder the time that screening has disturbed.
func (a Arrival) settle(v view, entries []entry) error {
	for _, e := range slices.Backward(entries) {
		if isSymlink(e) {
			continue
		}
		staged := v.stagedPath(e.path)
		err := os.Chmod(staged, a.modeOf(v, e))
		if e.IsDir() {
			err = errors.Join(err, os.Chtimes(staged, time.Time{}, e.ModTime()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// quoteSome lists names for a message, which has to stay short.
func quoteSome(names []string) string {
	const most = 50
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.200q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}

func isSymlink(info fs.FileInfo) bool { return info.Mode()&fs.ModeSymlink != 0 }

// beneath returns what follows folder in path, which is empty for folder itself.
func beneath(folder, path string) (rest string, inside bool) {
	if path == folder {
		return "", true
	}
	return strings.CutPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

// parents returns the folders above an absolute path, the nearest first.
func parents(path string) (folders []string) {
	for path = filepath.Clean(path); len(path) > 1; {
		path = path[:max(strings.LastIndexByte(path, '/'), 1)]
		folders = append(folders, path)
	}
	return folders
}
