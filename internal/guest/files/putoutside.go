package files

import (
	"crypto/rand"
	"os"
	"os/signal"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
)

const (
	// outsidePrefix starts the name of the folder in which a put outside the workspace is staged.
	// That lies in the nearest folder that exists, since a rename cannot cross mounts.
	outsidePrefix = StagingFolder + "-"
	// outsideName is what the upload is called in there.
	outsideName = "upload"
	// outsideSuffix names a symlink in StagingFolder that leads to such a folder, for ClearStaging.
	outsideSuffix = ".outside"
)

func (a anywhere) put(u upload, staging string) error {
	name, err := a.resolveTree(u.path, followLast)
	if err != nil {
		return err
	}
	for _, folder := range a.fixed {
		if own, _ := realPath(folder, followLast); u.sync.Delete && own != name && holds(name, folder) {
			return invalid("%.200q holds the workspace, the home or the working folder, so a put there cannot delete", u.path)
		}
	}
	top, _ := realPath(a.workspace.Name(), followLast) // it is open
	if rest, inside := beneath(top, name); inside {
		u.path = rest
		return a.workspace.put(u, staging)
	}
	if old, err := os.Stat(name); err == nil && !old.IsDir() && !old.Mode().IsRegular() {
		return invalid("%.200q is neither a file nor a folder, and cannot be replaced", u.path)
	}
	folder := nearestFolder(name)
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	own := newOutsideFolder()
	// The job's user may be unable to write in the workspace. Only a kill then leaves anything behind.
	if a.workspace.MkdirAll(StagingFolder, 0o700) == nil {
		_ = a.workspace.Symlink(path.Join(folder, own), staging+outsideSuffix)
		defer a.workspace.discard(staging)
	}
	rest, _ := beneath(folder, name)
	return workspace{root}.putHere(u, rest, own)
}

func newOutsideFolder() string { return outsidePrefix + rand.Text() }

// putHere stages a put in a new folder of w, and removes that itself if it is told to stop.
func (w workspace) putHere(u upload, name, own string) error {
	return w.putAt(u, name, path.Join(own, outsideName), removeAtStop(w.Root, own))
}

// nearestFolder returns an absolute name if it is a folder, and else the last folder on the way to it.
func nearestFolder(name string) string {
	for ; name != "/"; name = path.Dir(name) {
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			break
		}
	}
	return name
}

// removeAtStop has StopSignal remove a folder before it ends the helper, until commit is called.
func removeAtStop(root *os.Root, folder string) (commit func()) {
	var ending sync.Mutex // whoever takes it decides how the put ends
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, StopSignal)
	go func() { // ends with the helper
		<-stop
		ending.Lock()
		// The put goes on writing until the folder is gone.
		for deadline := time.Now().Add(time.Second); archive.RemoveAll(root, folder) != nil && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		os.Exit(128 + int(StopSignal))
	}()
	return ending.Lock
}

// clearOutside is ClearStaging for a put outside the workspace. A job could have made
// the link, so its path is opened from the top, where no link in /proc can lead to the caller's own descriptors.
func (w workspace) clearOutside(link string) {
	staged, _ := w.Readlink(link) // empty if it is none
	folder, own := path.Split(staged)
	if !strings.HasPrefix(own, outsidePrefix) {
		return
	}
	top, err := os.OpenRoot("/")
	if err != nil {
		return
	}
	defer top.Close()
	root, err := top.OpenRoot(path.Join(".", folder))
	if err != nil {
		return
	}
	defer root.Close()
	workspace{root}.finish(path.Join(own, outsideName))
	_ = archive.RemoveAll(root, own) // nobody is left to tell
}
