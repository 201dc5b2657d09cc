package confine

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// cgroupFolder is where runtimes look for their limits.
const cgroupFolder = "/sys/fs/cgroup"

// versionTwoOnly is /proc/cgroups on a host that has no controller in version 1.
const versionTwoOnly = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n" +
	"cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nblkio\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1\n"

// open returns zero if there is nothing to show, or the host does not allow it.
func (l ShownLimits) open() int {
	if l.Hierarchy == "" {
		return 0
	}
	tree, err := CloneTree(l.Hierarchy)
	if err != nil {
		return 0
	}
	return tree
}

// show covers the host's hierarchy with plain files. It is mounted only because runtimes look for it in the table of mounts.
// So limits look the same whether a cgroup of either version holds them or the guest does.
func (l ShownLimits) show(hierarchy int) error {
	if hierarchy == 0 {
		return nil
	}
	if err := attach(Mount{Tree: hierarchy, Target: cgroupFolder}, true); err != nil {
		return err
	}
	if err := mountEmpty(cgroupFolder); err != nil {
		return err
	}
	const controllers = cgroupFolder + "/.controllers"
	errs := []error{os.WriteFile(controllers, []byte(versionTwoOnly), 0o444)}
	for name, content := range l.Files {
		path := filepath.Join(cgroupFolder, name)
		errs = append(errs, makeParent(path), os.WriteFile(path, []byte(content+"\n"), 0o444))
	}
	// A runtime adds its own cgroup's path, which is the guest's or lies beside that.
	if own := filepath.Join(cgroupFolder, ownCgroup()); liesIn(cgroupFolder, own) && makeParent(own) == nil {
		for _, path := range []string{own, filepath.Join(filepath.Dir(own), "jobs")} {
			_ = os.Symlink(cgroupFolder, path) // a name that is taken only hides the limits
		}
	}
	if err := errors.Join(append(errs, setReadOnly(cgroupFolder))...); err != nil {
		return err
	}
	if err := unix.Mount(controllers, "/proc/cgroups", "", unix.MS_BIND, ""); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// ownCgroup returns the path of this process's cgroup in version 2.
func ownCgroup() string {
	all, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(all)) {
		if path, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSpace(path)
		}
	}
	return ""
}
