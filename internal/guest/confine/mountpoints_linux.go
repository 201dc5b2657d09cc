package confine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// inRoot turns an absolute path into one for an os.Root.
func inRoot(path string) string { return strings.TrimPrefix(path, "/") }

// liesIn reports whether path is strictly below folder.
func liesIn(folder, path string) bool { return strings.HasPrefix(path, folder+"/") }

// onImage returns the mounts whose mount point is in the image, and not in an earlier mount.
func onImage(mounts []Mount) (found []Mount) {
	outer := slices.Clone(ownFolders)
	for _, m := range mounts {
		if !slices.ContainsFunc(outer, func(folder string) bool { return liesIn(folder, m.Target) }) {
			found = append(found, m)
		}
		outer = append(outer, m.Target)
	}
	return found
}

// checkShares refuses an image that a share would break, as one in /lib would if that is a symlink.
func checkShares(image *os.Root, mounts []Mount) error {
	for _, m := range onImage(mounts) {
		at := "."
		for part := range strings.SplitSeq(inRoot(filepath.Dir(m.Target)), "/") {
			at = filepath.Join(at, part)
			info, err := image.Lstat(at)
			if err != nil || m.Volume {
				break
			}
			if !info.IsDir() {
				return fmt.Errorf("%s cannot be shared with this image, in which /%s is a symlink or a file", m.Target, at)
			}
		}
	}
	return nil
}

func makeMountPoints(root *os.Root, mounts []Mount) error {
	for _, folder := range append([]string{"/proc", Temp}, ownFolders...) {
		if err := makeReal(root, folder, true); err != nil {
			return err
		}
	}
	for _, m := range onImage(mounts) {
		if err := makeReal(root, m.Target, m.isFolder()); err != nil {
			return err
		}
	}
	return nil
}

func writeFiles(root *os.Root, files map[string]string) error {
	for path, content := range files {
		if err := makeReal(root, filepath.Dir(path), true); err != nil {
			return err
		}
		// It may be a link, of either kind, to another file.
		if err := root.RemoveAll(inRoot(path)); err != nil {
			return err
		}
		if err := root.WriteFile(inRoot(path), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// makeReal makes path a folder or a regular file, with only folders on the way to it. What is in the way is renamed.
func makeReal(root *os.Root, path string, folder bool) error {
	at := "."
	for part := range strings.SplitSeq(inRoot(path), "/") {
		at = filepath.Join(at, part)
		wantFolder := folder || at != inRoot(path)
		info, err := root.Lstat(at)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = nil
		case err != nil:
		case wantFolder && info.IsDir(), !wantFolder && info.Mode().IsRegular():
			continue
		default:
			err = root.Rename(at, at+".moved-"+rand.Text()[:8])
		}
		if err == nil && wantFolder {
			err = root.Mkdir(at, 0o755)
		} else if err == nil {
			err = root.WriteFile(at, nil, 0o444)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// refuseLinks is for a mount point in another mount, from where a symlink could lead on through the image's.
func refuseLinks(path string) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		closeFD(fd)
	} else if errors.Is(err, unix.ELOOP) {
		return errors.New("a symlink is on the way to it; with an image, share the path that the link leads to")
	}
	return nil
}
