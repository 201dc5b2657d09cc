package screen

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A gitScreen keeps a sandbox from making this machine's git run a program.
type gitScreen struct {
	view
	localGit
	leftOut []string
}

// leaveOutGitPrograms returns a gitScreen that has the names of the hooks and settings that it left out.
func leaveOutGitPrograms(v view, entries []entry, named string) (*gitScreen, error) {
	g := &gitScreen{view: v, localGit: newLocalGit()}
	g.findRepositories(entries, named)
	var settings, rejected []entry
	for _, e := range entries {
		switch {
		case !g.mayLand(e):
			rejected = append(rejected, e)
		case e.Mode().IsRegular() && g.folders[fold(filepath.Dir(e.path))] && isSettingsFile(fold(filepath.Base(e.path))):
			settings = append(settings, e)
		}
	}
	for _, e := range settings {
		if err := g.mergeSettings(e); err != nil {
			return nil, err
		}
	}
	for _, e := range rejected {
		if !v.unchanged(e) && !isSampleHook(e) {
			g.leftOut = append(g.leftOut, v.name(e.path))
		}
	}
	for _, e := range rejected {
		if err := v.leaveOut(e.path); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// owns reports whether path is a `.git` file, or lies in a git folder.
func (g *gitScreen) owns(path string) bool {
	return isDotGit(path) || slices.ContainsFunc(parents(fold(path)), func(folder string) bool { return g.folders[folder] })
}

// findRepositories looks at each folder that the get writes in, at those above it, and at those that the caller works in.
func (g *gitScreen) findRepositories(entries []entry, named string) {
	for _, file := range userSettings() {
		g.trust(file)
		g.learnSettings(file, os.Getenv("HOME"), 0)
	}
	folders := parents(g.destination)
	for _, path := range []string{named, ".git"} {
		if path, err := filepath.Abs(path); err == nil {
			folders = append(folders, parents(path)...)
		}
	}
	slices.Sort(folders)
	folders = slices.Compact(folders)
	for _, e := range entries {
		if e.IsDir() {
			folders = append(folders, e.path)
		}
	}
	for _, folder := range folders {
		if g.willBeGitFolder(folder) {
			g.learnRepository(folder, folder)
		}
		dotGit := filepath.Join(folder, ".git")
		if !g.willHave(folder, ".git") {
			continue
		}
		if target, ok := readPointer(dotGit, "gitdir: "); ok {
			g.learnRepository(from(folder, target), folder)
		} else if target, ok := g.pointedAt(dotGit); ok && g.local(dotGit) == nil {
			g.learnRepository(target, folder)
		} else if info, _ := g.future(dotGit); info.IsDir() || g.local(dotGit) != nil {
			g.learnRepository(dotGit, folder)
		}
	}
}

// willBeGitFolder reports whether git could take a folder for a repository's own, bare or not.
func (g *gitScreen) willBeGitFolder(folder string) bool {
	return isDotGit(folder) || hasGitLayout(func(name string) bool { return g.willHave(folder, name) })
}

func hasGitLayout(has func(name string) bool) bool {
	return has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

func isDotGit(path string) bool {
	name := strings.TrimRight(fold(filepath.Base(path)), ". ")
	return name == ".git" || name == "git~1"
}

func isSettingsFile(name string) bool { return name == "config" || name == "config.worktree" }

func isSampleHook(e entry) bool {
	return e.Mode().IsRegular() && strings.HasSuffix(e.path, ".sample") && filepath.Base(filepath.Dir(e.path)) == "hooks"
}

// pointedAt returns the git folder that a staged `.git` file or symlink names, if the way there stays in the get and passes no symlink.
func (g *gitScreen) pointedAt(dotGit string) (string, bool) {
	target, err := os.Readlink(g.stagedPath(dotGit))
	if err != nil {
		var ok bool
		if target, ok = readPointer(g.stagedPath(dotGit), "gitdir: "); !ok {
			return "", false
		}
	}
	folder, ok := g.folderAt(filepath.Dir(dotGit), target)
	return folder, ok && g.willBeGitFolder(folder) && !g.wakesPrograms(folder)
}

// folderAt follows a relative path that has to stay in the get and pass no symlink.
func (g *gitScreen) folderAt(start, target string) (string, bool) {
	if g.stagedPath(start) == "" {
		return "", false
	}
	walk := linkWalk{view: g.view}
	folder, inside := walk.follow(start, target)
	return folder, inside && walk.links == 0
}

// wakesPrograms reports whether a local folder is no repository today, and has hooks or settings that would
// count once it is one. An earlier get may have brought those, when they were ordinary files.
func (g *gitScreen) wakesPrograms(folder string) bool {
	has := func(name string) bool { return g.local(filepath.Join(folder, name)) != nil }
	if isDotGit(folder) || hasGitLayout(has) {
		return false
	}
	hooks, _ := os.ReadDir(folder + "/hooks") // git cannot run what cannot be read either
	return has("hooks") && slices.ContainsFunc(hooks, func(hook os.DirEntry) bool { return !strings.HasSuffix(hook.Name(), ".sample") }) ||
		slices.ContainsFunc([]string{"config", "config.worktree", "commondir", "rebase-merge", "sequencer", "remotes", "modules", "worktrees"}, has)
}

func (g *gitScreen) mayLand(e entry) bool {
	path, local := fold(e.path), g.local(e.path)
	switch {
	case e.IsDir() && local != nil && !local.IsDir():
		return !g.trusted[path] && !isDotGit(path)
	case e.IsDir():
		return !g.completesRepository(e)
	case g.trusted[path], g.onTheWay[path], g.completesRepository(e):
		return false
	case isDotGit(path):
		if _, ok := g.pointedAt(e.path); !ok || local != nil {
			return false
		}
	}
	nearest := true
	for _, folder := range parents(path) {
		if g.trusted[folder] {
			return false
		}
		if g.folders[folder] {
			name, _ := beneath(folder, path)
			if !g.mayLandInGitFolder(e, name, nearest) {
				return false
			}
			nearest = false
		}
	}
	return true
}

// completesRepository reports whether e is a part by which git would come to find programs that lie here already.
func (g *gitScreen) completesRepository(e entry) bool {
	folder := filepath.Dir(e.path)
	return slices.Contains([]string{"head", "objects", "refs", "commondir"}, fold(filepath.Base(e.path))) &&
		g.willBeGitFolder(folder) && g.wakesPrograms(folder)
}

var (
	// Git runs git-merge-NAME for a strategy that it does not have.
	builtInStrategy = regexp.MustCompile(`^(ort|recursive|resolve|octopus|ours|subtree)\n?$`)
	execStep        = regexp.MustCompile(`(?m)^\s*(x|exec)\s`)
)

// mayLandInGitFolder judges a file or symlink by its folded name in a git folder, which is the nearest above it or not.
func (g *gitScreen) mayLandInGitFolder(e entry, name string, nearest bool) bool {
	if isSymlink(e) {
		return false
	}
	top, rest, _ := strings.Cut(name, "/")
	switch top {
	case "hooks":
		return isSampleHook(e) && g.local(e.path) == nil
	case "remotes", "branches": // an old way to give a remote its address
		return false
	case "modules", "worktrees": // what is not a repository yet cannot be judged
		return !nearest
	case "commondir":
		target, _ := readPointer(g.stagedPath(e.path), "")
		worktrees := filepath.Dir(filepath.Dir(e.path))
		common := filepath.Dir(worktrees)
		return target == "../.." && filepath.Base(worktrees) == "worktrees" && g.willBeGitFolder(common) && !g.wakesPrograms(common)
	case "rebase-merge", "rebase-apply", "sequencer":
		content, ok := readSmall(g.stagedPath(e.path), maxGitFileBytes)
		switch {
		case strings.Contains(rest, "todo"):
			return ok && !execStep.Match(content)
		case rest == "strategy":
			return builtInStrategy.Match(content)
		case rest == "opts":
			return ok && !strings.Contains(strings.ToLower(string(content)), "strategy")
		}
	}
	return true
}

// mergeSettings stages the local file's text, followed by the harmless settings that it lacks.
func (g *gitScreen) mergeSettings(e entry) error {
	if g.unchanged(e) {
		return g.leaveOut(e.path)
	}
	local := g.local(e.path)
	ours, readable := readSettings(e.path)
	if local == nil {
		ours = nil
	} else if !readable || !local.Mode().IsRegular() {
		g.leftOut = append(g.leftOut, g.name(e.path))
		return g.leaveOut(e.path)
	}
	theirs, whole := readSettings(g.stagedPath(e.path))
	if !whole {
		g.leftOut = append(g.leftOut, "the unreadable end of "+g.name(e.path))
	}

	present, named := map[setting]bool{}, map[string]bool{}
	for _, s := range ours {
		present[s], named[s.name()] = true, true
	}
	var added []setting
	for _, s := range theirs {
		switch {
		case present[s]:
		case named[s.name()] && s.kind() != "remote.*.fetch", !s.harmless() && !g.isOwnWorktree(e, s):
			g.leftOut = append(g.leftOut, s.name()+" in "+g.name(e.path))
		default:
			added = append(added, s)
		}
	}

	text := formatSettings(added)
	if local != nil {
		if len(added) == 0 {
			return g.leaveOut(e.path)
		}
		own, err := os.ReadFile(e.path)
		if err != nil {
			return err
		}
		g.mergedSettings[e.path] = true
		text = slices.Concat(own, []byte("\n"), text) // the blank line ends a value that goes on
	}
	if err := os.WriteFile(g.stagedPath(e.path), text, 0o600); err != nil || local != nil {
		return err
	}
	return os.Chtimes(g.stagedPath(e.path), e.ModTime(), e.ModTime())
}

// isOwnWorktree reports whether s is a submodule's core.worktree, which names the folder that points back at it.
func (g *gitScreen) isOwnWorktree(file entry, s setting) bool {
	if s.kind() != "core.worktree" {
		return false
	}
	work, ok := g.folderAt(filepath.Dir(file.path), s.value)
	if !ok || slices.ContainsFunc(parents(work+"/.git"), func(folder string) bool { return g.folders[fold(folder)] }) {
		return false
	}
	back, ok := g.pointedAt(work + "/.git")
	return ok && back == filepath.Dir(file.path)
}
