package confine

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

// The parts of an image's root while it is put together.
const (
	stagedImage    = stage + "/image"
	stagedSkeleton = stage + "/skeleton"
	stagedRoot     = stage + "/root"
)

// ownFolders are read-only mounts in any image, so that no job can swap what is in them.
var ownFolders = []string{"/dev", "/sys", filepath.Dir(GuestPath)}

// ImageCapabilities are those that Enter needs for a plan with a Root.
var ImageCapabilities = slices.Concat(Capabilities, overlay.Capabilities, rootJobCapabilities, []uintptr{unix.CAP_SYS_PTRACE})

// buildImageRoot is buildRoot for a plan with a Root.
func buildImageRoot(plan *Plan) (cgroup int, err error) {
	if err := leaveHost(); err != nil {
		return 0, err
	}
	if cgroup, err = openCgroup(plan, CloneTree); err != nil {
		return 0, err
	}
	mounts, err := openMounts(withDevices(plan.Mounts), CloneTree)
	if err != nil {
		return 0, err
	}
	hierarchy := plan.Shown.open()
	if err := enterImage(plan.Root, mounts); err != nil {
		return 0, err
	}
	// From here on no path, whatever symlinks it holds, can name anything of the host's.
	if err := furnish(plan, hierarchy); err != nil {
		return 0, err
	}
	if err := attachAll(mounts, false); err != nil {
		return 0, err
	}
	if err := finishRoot(plan, ownFolders...); err != nil {
		return 0, err
	}
	return cgroup, configureNamespaces()
}

// enterImage makes an image the root, with a real folder or file for each mount to come.
// Nothing else can change the image meanwhile, since the sandbox has no other process.
func enterImage(root *Root, mounts []Mount) error {
	if err := stageImage(root); err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	image, err := os.OpenRoot(stagedImage)
	if err != nil {
		return err
	}
	defer image.Close()
	if root.New || !root.Writable {
		if err := checkShares(image, mounts); err != nil {
			return err
		}
	}
	if err := fillVolume(root, image, mounts); err != nil {
		return err
	}
	site := stagedImage
	if root.Writable {
		err = prepareWritable(root, image, mounts)
	} else {
		site, err = stagedRoot, coverWithSkeleton(root, image, mounts)
	}
	if err != nil {
		return fmt.Errorf("prepare the image: %w", err)
	}
	// This stacks the old root on the new one, so it needs no folder of its own.
	if err := changeRoot(site, "."); err != nil {
		return err
	}
	if err := dropHost("."); err != nil {
		return err
	}
	for _, folder := range ownFolders {
		if err := mountEmpty(folder); err != nil {
			return err
		}
	}
	return nil
}

func stageImage(root *Root) (err error) {
	tree := root.Tree
	if tree == 0 {
		if tree, err = overlay.Mount(root.Overlay); err != nil {
			return err
		}
	}
	defer closeFD(tree)
	// Only now, since the host's paths may be open to the worker's own user alone.
	if root.Writable {
		if err := becomeRoot(); err != nil {
			return err
		}
	}
	if err := errors.Join(freezeHost("/"), mountNew("tmpfs", stage, unix.MS_NODEV, "mode=755,size=4m")); err != nil {
		return err
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if err := errors.Join(os.Mkdir(stagedImage, 0o755), unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr)); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, stagedImage, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// prepareWritable works on the root itself, which keeps what is done to it.
func prepareWritable(root *Root, image *os.Root, mounts []Mount) error {
	first, hadTemp := root.New || root.Unchanged, isRealFolder(image, inRoot(Temp))
	if err := makeMountPoints(image, mounts); err != nil || !first && hadTemp {
		return err
	}
	if err := image.Chmod(inRoot(Temp), os.ModeSticky|0o777); err != nil || !first {
		return err
	}
	return writeFiles(image, root.filesFor(image))
}

// coverWithSkeleton lays the mount points and the sandbox's own files over a read-only image. They hide whatever it has in their place.
func coverWithSkeleton(root *Root, image *os.Root, mounts []Mount) error {
	if err := os.Mkdir(stagedSkeleton, 0o755); err != nil {
		return err
	}
	skeleton, err := os.OpenRoot(stagedSkeleton)
	if err != nil {
		return err
	}
	defer skeleton.Close()
	files := root.filesFor(image)
	for _, path := range []string{"/etc/passwd", "/etc/group"} {
		files[path] = withAccounts(files[path], readSmall(image, path))
	}
	if err := errors.Join(writeFiles(skeleton, files), makeReal(skeleton, "/run", true), makeMountPoints(skeleton, mounts)); err != nil {
		return err
	}
	if root.NeedsBundle {
		if err := addMissingStores(skeleton, image); err != nil {
			return err
		}
	}
	for path, target := range root.Symlinks {
		if _, absent := image.Lstat(inRoot(path)); absent != nil {
			_ = skeleton.Symlink(target, inRoot(path)) // a share may have taken the name
		}
	}
	return mountNew("overlay", stagedRoot, unix.MS_RDONLY|unix.MS_NODEV, "lowerdir="+stagedSkeleton+":"+stagedImage)
}

func (r *Root) filesFor(image *os.Root) map[string]string {
	files := map[string]string{}
	for path, content := range r.Defaults {
		if _, err := image.Lstat(inRoot(path)); err != nil {
			files[path] = content
		}
	}
	maps.Copy(files, r.Files)
	return files
}

// withAccounts adds to our lines of passwd or group those of an image that have other names and ids.
func withAccounts(own, images string) string {
	const name, id = 0, 2
	taken := map[string]bool{}
	var all strings.Builder
	for line := range strings.Lines(own + images) {
		fields := strings.Split(line, ":")
		isOwn := all.Len() < len(own)
		if len(fields) <= id || taken[fields[name]] || taken[fields[id]] {
			continue
		}
		if isOwn {
			taken[fields[name]], taken[fields[id]] = true, true
		}
		all.WriteString(line)
	}
	return all.String()
}

// readSmall returns "" unless path is a regular file of at most 1 MiB.
func readSmall(image *os.Root, path string) string {
	if info, err := image.Stat(inRoot(path)); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return ""
	}
	content, _ := image.ReadFile(inRoot(path))
	return string(content)
}
