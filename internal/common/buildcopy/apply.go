package buildcopy

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/user"
)

// A Destination says where a tar goes, and how. Symlinks on the way are followed, so it is for use inside a sandbox only.
type Destination struct {
	// Path is absolute. It is a folder if it ends in a slash or is one already, and is then made even for an empty tar.
	Path string
	// Chown is USER or USER:GROUP, by name or id, and Chmod is octal. Empty keeps what the tar says.
	Chown, Chmod string
}

// ParseMode reads the value of --chmod.
func ParseMode(octal string) (int64, error) {
	mode, err := strconv.ParseUint(octal, 8, 12)
	if err != nil {
		return 0, fmt.Errorf("--chmod=%.40s is not supported: give the mode in octal, such as 755", octal)
	}
	return int64(mode), nil
}

// Apply writes what a Packer has packed.
func (d Destination) Apply(r io.Reader) (err error) {
	a := &applier{Destination: d}
	if d.Chown != "" {
		if a.uid, a.gid, err = findOwner(d.Chown); err != nil {
			return fmt.Errorf("find the owner %.80q: %w", d.Chown, err)
		}
	}
	if d.Chmod != "" {
		if a.mode, err = ParseMode(d.Chmod); err != nil {
			return err
		}
	}
	if strings.HasSuffix(d.Path, "/") {
		if err := a.makeFolder(d.Path); err != nil {
			return err
		}
	}
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return a.setFolderTimes()
		} else if err != nil {
			return err
		}
		if err := a.entry(header, in); err != nil {
			return err
		}
	}
}

// findOwner gives a lone name its user's group, and a lone number the group of that number, as Docker does.
func findOwner(spec string) (uid, gid int, err error) {
	if id, err := strconv.ParseUint(spec, 10, 31); err == nil {
		return int(id), int(id), nil
	}
	if spec == "root" { // also where there is no /etc/passwd
		return 0, 0, nil
	}
	found, err := user.GetExecUserPath(spec, nil, "/etc/passwd", "/etc/group")
	if err != nil {
		return 0, 0, err
	}
	return found.Uid, found.Gid, nil
}

type applier struct {
	Destination
	uid, gid int
	mode     int64
	// wroteAsFile says that a source has been written to Path itself.
	wroteAsFile bool
	folders     []folderTime
}

type folderTime struct {
	name     string
	modified time.Time
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// makeFolder makes a folder and its parents. Those that are there stay as they are.
func (a *applier) makeFolder(name string) error {
	name = path.Clean(name)
	if isFolder(name) {
		return nil
	}
	if err := a.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o755); err != nil {
		return err
	}
	return cmp.Or(a.own(name, &tar.Header{}), os.Chmod(name, 0o755))
}

func (a *applier) entry(h *tar.Header, content io.Reader) error {
	name := path.Join(a.Path, rooted(h.Name))
	switch {
	case a.wroteAsFile:
		return fmt.Errorf("there are several sources, so the destination must be a folder: write %q", a.Path+"/")
	case h.Name == inFolder:
		return a.makeFolder(a.Path)
	case !strings.HasPrefix(h.Name, inFolder) && !isFolder(a.Path):
		name, a.wroteAsFile = a.Path, true
	}
	if err := a.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	old, _ := os.Lstat(name) // nil if there is none
	switch {
	case old == nil:
	case h.Typeflag == tar.TypeDir && old.IsDir():
		return a.describe(name, h)
	case h.Typeflag == tar.TypeDir && isFolder(name): // a link such as /bin stays
		return nil
	case old.IsDir():
		return fmt.Errorf("%.200q is a folder, and a file cannot replace it", name)
	default:
		if err := os.Remove(name); err != nil {
			return err
		}
	}
	if err := a.create(name, h, content); err != nil || h.Typeflag == tar.TypeLink {
		return err
	}
	return a.describe(name, h)
}

func (a *applier) create(name string, h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(name, 0o700)
	case tar.TypeSymlink:
		return os.Symlink(h.Linkname, name)
	case tar.TypeLink:
		return os.Link(path.Join(a.Path, h.Linkname), name)
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}

// describe sets the owner first, since that clears the set-user-ID bit.
func (a *applier) describe(name string, h *tar.Header) error {
	if err := a.own(name, h); err != nil || h.Typeflag == tar.TypeSymlink {
		return err
	}
	if a.Chmod != "" {
		h.Mode = a.mode
	}
	if h.Typeflag == tar.TypeDir {
		a.folders = append(a.folders, folderTime{name, h.ModTime})
	}
	return cmp.Or(os.Chmod(name, h.FileInfo().Mode()&^fs.ModeType), os.Chtimes(name, time.Time{}, h.ModTime))
}

// own gives an id that the sandbox does not have to nobody, as the unpacking of an image does.
func (a *applier) own(name string, h *tar.Header) error {
	if a.Chown != "" {
		return os.Lchown(name, a.uid, a.gid)
	}
	const nobody = 65534
	return os.Lchown(name, min(h.Uid, nobody), min(h.Gid, nobody))
}

func (a *applier) setFolderTimes() error {
	for _, folder := range slices.Backward(a.folders) {
		if err := os.Chtimes(folder.name, time.Time{}, folder.modified); err != nil {
			return err
		}
	}
	return nil
}
