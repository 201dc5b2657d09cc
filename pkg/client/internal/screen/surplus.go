package screen

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Deletion has a get remove the local files that the sandbox lacks. Its names are relative to the destination.
type Deletion struct {
	// Sent has the names in the sandbox's folder.
	Sent map[string]bool
	// Spared says what is not the get's business, such as what is excluded.
	Spared func(name string, isFolder bool) bool
	// Copied has what went to the sandbox or came from it, as it was then. All else is a local change.
	Copied map[string]archive.Entry
}

// surplus returns the names that are to be removed, and those that stay since they are git's.
func (a Arrival) surplus(v view, git *gitScreen, entries []entry) (going, keptForGit []string, err error) {
	if info := lstat(a.Destination); a.Delete == nil || !entries[0].IsDir() || info == nil || !info.IsDir() {
		return nil, nil, nil
	}
	dir, err := os.OpenRoot(a.Destination)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	passed, err := a.foldersThatLinksPass(v, dir, entries)
	if err != nil {
		return nil, nil, err
	}

	var changed []string
	hasher := archive.NewHasher()
	going, err = archive.Surplus(dir, func(parent *os.Root, name string, info fs.FileInfo) archive.Fate {
		path := filepath.Join(a.Destination, name)
		copied, wasCopied := a.Delete.Copied[name]
		switch {
		case a.Delete.Spared(name, info.IsDir()):
			return archive.Untouched
		case a.Delete.Sent[name], info.IsDir() && passed[fold(path)]:
			return archive.Stays
		case a.Force:
			return archive.Goes
		case git.protects(path, info):
			keptForGit = append(keptForGit, name)
			return archive.Untouched
		case wasCopied && hasher.Matches(parent, copied, info):
			return archive.Goes
		case info.Mode().IsRegular(), isSymlink(info):
			changed = append(changed, name)
		}
		return archive.Stays
	})
	if err == nil && len(changed) > 0 {
		err = wire.Errorf(wire.CodeInvalidRequest,
			"nothing was written, since the get would delete local files that are new or changed since the last copy: %s; exclude them, or delete them with --force", quoteSome(changed))
	}
	return going, keptForGit, err
}

// foldersThatLinksPass returns those, folded, that a symlink enters and leaves again by "..". Were one
// removed, a later get could put a symlink in its place, and so change where the first one leads.
func (a Arrival) foldersThatLinksPass(v view, dir *os.Root, entries []entry) (map[string]bool, error) {
	passed := map[string]bool{}
	note := func(link, now string) {
		target, _ := os.Readlink(now) // it has just been replaced, if this fails
		at, entered := filepath.Dir(link), false
		for part := range strings.SplitSeq(target, "/") {
			if part == ".." && entered {
				passed[fold(at)] = true
			}
			at, entered = filepath.Join(at, part), entered || part != ".." && part != "."
		}
	}
	for _, e := range entries {
		if isSymlink(e) {
			note(e.path, v.stagedPath(e.path))
		}
	}
	return passed, archive.Walk(dir, func(_ *os.Root, name string, info fs.FileInfo) error {
		if path := filepath.Join(a.Destination, name); isSymlink(info) {
			note(path, path)
		}
		if a.Delete.Spared(name, info.IsDir()) {
			return fs.SkipDir
		}
		return nil
	})
}

// protects reports whether a local path is a whole repository, a part without which git would
// not know one, or something that git runs or takes its settings from.
func (g *gitScreen) protects(path string, info fs.FileInfo) bool {
	folded := fold(path)
	has := func(name string) bool { return lstat(filepath.Join(path, name)) != nil }
	if isDotGit(path) || g.trusted[folded] || g.folders[folded] || info.IsDir() && hasGitLayout(has) {
		return true
	}
	return slices.ContainsFunc(parents(folded), func(folder string) bool {
		name, _ := beneath(folder, folded)
		return g.trusted[folder] || g.folders[folder] && (strings.HasPrefix(name, "hooks/") || isSettingsFile(name) ||
			slices.Contains([]string{"hooks", "head", "objects", "refs", "commondir", "remotes", "branches"}, name))
	})
}
