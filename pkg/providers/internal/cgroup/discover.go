// Package cgroup makes control groups for sandboxes, beneath the one that this
// process is in, with version 1 or 2 of the kernel's interface.
package cgroup

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/launcher"
)

// A Controller limits one resource.
type Controller string

// The controllers that sandboxes use.
const (
	Memory Controller = "memory"
	CPU    Controller = "cpu"
	Pids   Controller = "pids"
)

var controllers = []Controller{Memory, CPU, Pids}

// workerLeaf is the version 2 cgroup that this process moves into, since one
// that holds a process cannot give controllers to its children.
const workerLeaf = "worker"

// ParentVariable names a version 2 cgroup, by its folder, to use in place of this process's own.
const ParentVariable = "SANDYARD_CGROUP"

// A Host says where this process may make cgroups. The zero Host can make none.
type Host struct {
	parents map[Controller]string
	unified bool
	// Undelegated names the systemd unit whose cgroup this is, if that lacks Delegate=yes.
	Undelegated string
}

// Has reports whether groups made on h can use c.
func (h Host) Has(c Controller) bool { return h.parents[c] != "" }

// Discover finds the controllers that this process may use. Under version 2 it
// moves the process into a child of its cgroup, if it is alone there but for its launcher.
func Discover() Host {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	own := ownGroups(string(membership), string(mounts))

	h := Host{parents: map[Controller]string{}}
	for _, c := range controllers {
		if dir := own[string(c)]; dir != "" && isWritable(dir) && (c != CPU || exists(filepath.Join(dir, "cpu.cfs_quota_us"))) {
			h.parents[c] = dir
		}
	}
	if len(h.parents) > 0 || own[""] == "" {
		return h
	}
	dir := own[""]
	if filepath.Base(dir) == workerLeaf {
		dir = filepath.Dir(dir)
	}
	dir = cmp.Or(os.Getenv(ParentVariable), dir)
	h = delegate(dir)
	h.Undelegated = undelegatedUnit(dir)
	return h
}

// ownGroups maps each version 1 controller, and "" for version 2, to the folder of our cgroup.
func ownGroups(membership, mountinfo string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for name := range strings.SplitSeq(fields[1], ",") {
				paths[name] = fields[2]
			}
		}
	}
	dirs := map[string]string{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		var names []string
		switch system[0] {
		case "cgroup":
			names = strings.Split(system[2], ",")
		case "cgroup2":
			names = []string{""}
		}
		for _, name := range names {
			// In a container, what is mounted may be a part of the hierarchy.
			if below, err := filepath.Rel(mount[3], paths[name]); err == nil && filepath.IsLocal(below) && !strings.HasPrefix(paths[name], "/..") {
				dirs[name] = filepath.Join(mount[4], below)
			}
		}
	}
	return dirs
}

// delegate enables controllers for the children of a version 2 cgroup.
func delegate(dir string) Host {
	h := Host{parents: map[Controller]string{}, unified: true}
	if !isWritable(dir) || !isWritable(filepath.Join(dir, "cgroup.procs")) {
		return h
	}
	available := readFields(dir, "cgroup.controllers")
	for _, c := range controllers {
		if !slices.Contains(available, string(c)) {
			continue
		}
		// Enabling cpu or pids beside a process succeeds, but then no child can hold one.
		if !isRoot(dir) && !vacate(dir) {
			break
		}
		if write(dir, "cgroup.subtree_control", "+"+string(c)) == nil {
			h.parents[c] = dir
		}
	}
	return h
}

// isRoot reports whether dir is the top of the whole hierarchy, which may hold processes.
func isRoot(dir string) bool { return !exists(filepath.Join(dir, "cgroup.type")) }

// vacate reports whether dir holds no process, having moved this one and its launcher if that is all it takes.
func vacate(dir string) bool {
	members := readFields(dir, "cgroup.procs")
	if slices.ContainsFunc(members, isStranger) {
		return false
	}
	leaf := filepath.Join(dir, workerLeaf)
	for _, pid := range members {
		if unless(os.ErrExist, os.Mkdir(leaf, 0o755)) != nil || write(leaf, "cgroup.procs", pid) != nil {
			return false
		}
	}
	return true
}

// isStranger reports whether a member of a cgroup is neither this process nor its launcher, which an earlier profile may have started.
func isStranger(member string) bool {
	pid, _ := strconv.Atoi(member) // zero for one in another pid namespace
	return pid == 0 || pid != os.Getpid() && pid != launcher.Pid()
}

func isWritable(path string) bool {
	const writeOK = 2
	return syscall.Access(path, writeOK) == nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func readFields(dir, name string) []string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(data))
}

// write sets a value of a group. It creates nothing, so that a setting which the kernel lacks is ErrNotExist.
func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
