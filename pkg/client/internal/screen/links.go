package screen

import (
	"os"
	"path/filepath"
	"strings"
)

const maxSymlinks = 40

// leaveOutEscapingLinks keeps a sandbox from planting links to this machine's files. It returns their names.
func leaveOutEscapingLinks(v view, entries []entry) (names []string, err error) {
	var escaping []string
	for _, e := range entries {
		if !isSymlink(e) {
			continue
		}
		walk := linkWalk{view: v}
		if _, inside := walk.follow(filepath.Dir(e.path), e.Name()); !inside {
			escaping = append(escaping, e.path)
		}
	}
	// Only now, so that a link which leads through one of these has been seen to escape too.
	for _, path := range escaping {
		if err := v.leaveOut(path); err != nil {
			return nil, err
		}
		names = append(names, v.name(path))
	}
	return names, nil
}

// A linkWalk follows one path through the files as they will lie.
type linkWalk struct {
	view
	links int // how many it has followed
}

// follow returns where target leads from a folder, and whether every step stays in the destination.
//
// It takes ".." only out of a true folder. After a symlink or a missing name, a later get could change where that leads.
func (w *linkWalk) follow(folder, target string) (end string, inside bool) {
	if filepath.IsAbs(target) {
		return "", false
	}
	end, certain := folder, true
	for part := range strings.SplitSeq(target, "/") {
		if part == ".." && (!certain || end == w.destination) {
			return "", false
		}
		end = filepath.Join(end, part)
		info, now := w.future(end)
		certain = certain && info != nil && info.IsDir()
		if info == nil || !isSymlink(info) {
			continue
		}
		next, err := os.Readlink(now)
		if w.links++; err != nil || w.links > maxSymlinks {
			return "", false
		}
		if end, inside = w.follow(filepath.Dir(end), next); !inside {
			return "", false
		}
	}
	return end, true
}

// trace returns where a local path leads today, and the symlinks on the way. The path need not exist.
func trace(path string) (end string, links []string) {
	end = "/"
	for rest := path; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(end, part)
		target, err := os.Readlink(next)
		if err != nil || len(links) == maxSymlinks {
			end = next
			continue
		}
		if filepath.IsAbs(target) {
			end = "/"
		}
		links, rest = append(links, next), target+"/"+rest
	}
	return end, links
}
