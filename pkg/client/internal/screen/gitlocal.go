package screen

import (
	"os"
	"path/filepath"
	"strings"
)

// maxIncludes is how deep git follows includes.
const maxIncludes = 10

// localGit knows the paths from which this machine's git already takes programs or settings. Its keys are folded.
type localGit struct {
	// folders are those in which a repository keeps its own files.
	folders map[string]bool
	// trusted are hooks, folders of hooks, included settings, and the symlinks that lead to any of these.
	trusted map[string]bool
	// onTheWay are the folders above those, which need not exist yet.
	onTheWay map[string]bool
}

func newLocalGit() localGit {
	return localGit{folders: map[string]bool{}, trusted: map[string]bool{}, onTheWay: map[string]bool{}}
}

// userSettings returns the files that git reads in every repository.
func userSettings() (files []string) {
	home := os.Getenv("HOME")
	for _, file := range []string{
		"/etc/gitconfig", home + "/.gitconfig", home + "/.config/git/config", os.Getenv("XDG_CONFIG_HOME") + "/git/config",
		os.Getenv("GIT_CONFIG_SYSTEM"), os.Getenv("GIT_CONFIG_GLOBAL"),
	} {
		if filepath.IsAbs(file) {
			files = append(files, file)
		}
	}
	return files
}

// learnRepository takes in the repository whose own files are in gitFolder, and whose hooks run in workFolder.
func (l localGit) learnRepository(gitFolder, workFolder string) {
	folders := []string{gitFolder}
	if common, ok := readPointer(gitFolder+"/commondir", ""); ok {
		folders = append(folders, from(gitFolder, common))
	}
	files := userSettings()
	for _, folder := range folders {
		end := l.trustLinks(folder)
		l.folders[fold(end)] = true
		l.addParents(end + "/HEAD")
		l.trustLinkedHooks(end + "/hooks")
		files = append(files, end+"/config", end+"/config.worktree")
	}
	for _, file := range files {
		if _, links := trace(file); len(links) > 0 {
			l.trust(file)
		}
		l.learnSettings(file, workFolder, 0)
	}
}

// learnSettings takes in the paths that a file of settings names. It takes every condition of an include as met.
func (l localGit) learnSettings(file, workFolder string, depth int) {
	settings, _ := readSettings(file)
	for _, s := range settings {
		if s.value == "" || s.value == "true" || s.value == "false" {
			continue
		}
		switch s.kind() {
		case "include.path", "includeif.*.path":
			included := from(filepath.Dir(file), s.value)
			l.trust(included)
			if depth < maxIncludes {
				l.learnSettings(included, workFolder, depth+1)
			}
		case "core.hookspath":
			l.trustHooks(from(workFolder, s.value))
		case "core.fsmonitor", "init.templatedir":
			l.trust(from(workFolder, s.value))
		}
	}
}

func (l localGit) trustHooks(folder string) {
	l.trust(folder)
	l.trustLinkedHooks(folder)
	if filepath.Base(folder) == "_" { // husky's hooks run the scripts one folder up
		l.trust(filepath.Dir(filepath.Clean(folder)))
	}
}

// trustLinkedHooks takes in where a folder of hooks, or a hook in it, leads as a symlink.
func (l localGit) trustLinkedHooks(folder string) {
	if info := lstat(folder); info != nil && isSymlink(info) {
		l.trust(folder)
	}
	hooks, _ := os.ReadDir(folder) // git cannot run what cannot be read either
	for _, hook := range hooks {
		if hook.Type() == os.ModeSymlink {
			l.trust(folder + "/" + hook.Name())
		}
	}
}

func (l localGit) trust(path string) {
	end := l.trustLinks(path)
	l.trusted[fold(end)] = true
	l.addParents(end)
}

// trustLinks takes in the symlinks on the way to path, and returns where it leads.
func (l localGit) trustLinks(path string) string {
	end, links := trace(path)
	for _, link := range links {
		l.trusted[fold(link)] = true
	}
	return end
}

func (l localGit) addParents(path string) {
	for _, folder := range parents(path) {
		l.onTheWay[fold(folder)] = true
	}
}

// from returns the path that git means by value, in a folder. It is not cleaned, since ".." may follow a symlink.
func from(folder, value string) string {
	if rest, inHome := strings.CutPrefix(value, "~/"); inHome {
		return os.Getenv("HOME") + "/" + rest
	}
	if filepath.IsAbs(value) {
		return value
	}
	return folder + "/" + value
}

// readPointer returns the path in a `.git` or `commondir` file.
func readPointer(file, prefix string) (target string, ok bool) {
	content, ok := readSmall(file, maxGitFileBytes)
	target, found := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	return target, ok && found && !strings.ContainsRune(target, 0)
}

// fold gives one spelling to the names that some file system takes for the same.
func fold(path string) string {
	return strings.Map(func(r rune) rune {
		if r >= 0x200c && r <= 0x200f || r >= 0x202a && r <= 0x202e || r >= 0x206a && r <= 0x206f || r == 0xfeff {
			return -1 // HFS+ ignores these
		}
		return r
	}, strings.ToLower(strings.ToUpper(path)))
}
