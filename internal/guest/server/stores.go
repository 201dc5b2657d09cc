package server

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
)

// trustStores keeps the worker's roots in the stores of the system and of Java. It reports nothing:
// a store that cannot be changed must not stop jobs, and a program that misses a root will say so.
type trustStores struct {
	options *Options
	roots   []trust.Root
	// updated holds how each file looked when it last got the roots.
	updated map[string]fileState
	// readOnlyBundle is the path of a system bundle that has the roots and that no job can remove, if there is one.
	readOnlyBundle string
}

type fileState struct {
	size     int64
	modified time.Time
}

// updateStores gives every store these roots, in place of any that an earlier worker gave it.
func (o *Options) updateStores(e *stream.Egress) *trustStores {
	t := &trustStores{options: o, roots: trust.Parse(e.Roots), updated: map[string]fileState{}}
	switch {
	case !o.writableRoot():
		for _, store := range slices.Concat(trust.Copies(), o.Stores) {
			if store.Kind == trust.Bundle && !hasContent(store.Path) {
				t.fillCopy(store.Path, e.PublicRoots)
			}
			if t.update(store) && store.Kind == trust.Bundle && t.readOnlyBundle == "" && o.Stores == nil {
				t.readOnlyBundle = coveredBy(store.Path)
			}
		}
	case len(t.roots) > 0 || len(rootsIn(trust.LocalAnchors)) > 0:
		t.prepareWritableRoot(e.PublicRoots)
		for _, store := range trust.Find(o.Image.Env) {
			t.update(store)
		}
	}
	return t
}

// refresh finds a Java runtime that an earlier job has unpacked in a writable root. t may be nil.
func (t *trustStores) refresh() {
	if t == nil || len(t.roots) == 0 || !t.options.writableRoot() {
		return
	}
	for _, store := range trust.FindKeyStores(t.options.Image.Env) {
		if t.updated[store.Path] != stateOf(store.Path) {
			t.update(store)
		}
	}
}

// prepareWritableRoot leaves the roots where ca-certificates and a JDK's package will take them from, whenever they are installed.
func (t *trustStores) prepareWritableRoot(public []byte) {
	index := filepath.Dir(trust.DefaultBundle)
	if !slices.ContainsFunc(trust.Bundles, hasContent) {
		t.options.writeFile(trust.DefaultBundle, string(trust.NewBundle(t.roots, public)), 0o644, true)
	}
	t.updateAnchors(trust.LocalAnchors)
	t.removeOthers(index)
	for _, root := range t.roots {
		t.options.writeLink(filepath.Join(index, root.Name()+".pem"), filepath.Join(trust.LocalAnchors, root.Name()+".crt"), false)
	}
	if isFolder(filepath.Dir(trust.OpenSSLBundle)) {
		t.options.writeLink(trust.OpenSSLBundle, trust.DefaultBundle, false)
	}
}

// update reports whether the store has got the roots.
func (t *trustStores) update(store trust.Store) bool {
	if store.Kind == trust.Anchors {
		t.updateAnchors(store.Path)
		return true
	}
	err := store.Kind.Update(func(flags int) (*os.File, error) { return t.options.openFile(store.Path, flags) }, t.roots)
	t.updated[store.Path] = stateOf(store.Path)
	return err == nil
}

// coveredBy returns the system's bundle on which a copy is mounted, or "".
func coveredBy(copied string) string {
	ours, _ := os.Stat(copied)
	for _, path := range trust.Bundles {
		if shown, err := os.Stat(path); err == nil && os.SameFile(ours, shown) {
			return path
		}
	}
	return ""
}

// fillCopy is for the empty bundle that a read-only image is given if it has none.
func (t *trustStores) fillCopy(path string, public []byte) {
	if file, err := t.options.openFile(path, os.O_WRONLY); err == nil {
		_, _ = file.Write(trust.NewBundle(t.roots, public))
		file.Close()
	}
}

func (t *trustStores) updateAnchors(folder string) {
	t.removeOthers(folder)
	for _, root := range t.roots {
		t.options.writeFile(filepath.Join(folder, root.Name()+".crt"), string(root.PEM()), 0o644, false)
	}
}

// removeOthers removes from a folder the files of roots that the worker no longer has.
func (t *trustStores) removeOthers(path string) {
	dir, err := t.options.openFolder(path)
	if err != nil {
		return
	}
	defer dir.close()
	wanted := map[string]bool{}
	for _, root := range t.roots {
		wanted[root.Name()] = true
	}
	for _, file := range rootsIn(dir.path) {
		if !wanted[strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))] {
			_ = os.Remove(file)
		}
	}
}

func rootsIn(folder string) []string {
	files, _ := filepath.Glob(filepath.Join(folder, trust.NamePrefix+"*"))
	return files
}

func stateOf(path string) fileState {
	info, err := os.Lstat(path)
	if err != nil {
		return fileState{}
	}
	return fileState{info.Size(), info.ModTime()}
}

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}
