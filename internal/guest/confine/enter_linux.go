package confine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/pkg/process"
)

// Capabilities are those that Enter needs in its user namespace.
var Capabilities = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_RESOURCE, unix.CAP_DAC_READ_SEARCH}

// Enter confines this process, which must be pid 1 of new user, mount, pid,
// network, IPC and UTS namespaces, and must keep its main thread locked. It
// returns the Supervisor that starts the sandbox's jobs.
func Enter(plan *Plan, family process.Family) (*process.Supervisor, error) {
	// Started through a descriptor, the guest would be listed under its number.
	_ = os.WriteFile("/proc/self/comm", []byte("guest"), 0)
	cgroup, err := buildRoot(plan)
	if err != nil {
		return nil, err
	}
	coverStores(plan)
	options := process.Options{Family: family, PrepareThread: func() error { return prepareForks(plan) }}
	options.Attributes.UseCgroupFD, options.Attributes.CgroupFD = cgroup != 0, cgroup
	supervisor, err := process.NewSupervisor(options)
	if err != nil {
		return nil, err
	}
	_ = standin.Redirect() // a sandbox can do without, and whoever asks again is told why
	var kept capabilitySets
	if plan.hasWritableRoot() {
		if err := errors.Join(dropSavedID(), protectFromRoot()); err != nil {
			return nil, err
		}
		kept = rootGuestCapabilities()
	}
	filter := filterOptions{noSetID: plan.NoSetID, hasRoot: plan.hasWritableRoot()}
	if err := installFilter(filter); err != nil { // without no-new-privileges, this takes a capability
		return nil, err
	}
	if err := setCapabilities(kept); err != nil {
		return nil, fmt.Errorf("drop capabilities: %w", err)
	}
	if err := protectSelf(); err != nil {
		return nil, err
	}
	if plan.Processes > 0 {
		if err := limitProcesses(plan.Processes); err != nil {
			return nil, fmt.Errorf("limit processes: %w", err)
		}
	}
	return supervisor, nil
}

// openCgroup returns a mount with nothing above it, or zero if there is no such cgroup. The kernel forks into no read-only one.
// Until its exec a job has this descriptor, and could otherwise follow /proc/self/fd to the host's folders.
func openCgroup(plan *Plan, clone func(path string) (int, error)) (int, error) {
	if plan.Cgroup.Source == "" || plan.Cgroup.Tree != 0 {
		return cmp.Or(plan.Cgroup.Tree, plan.CgroupDir), nil
	}
	tree, err := clone(plan.Cgroup.Source)
	if err != nil {
		return 0, fmt.Errorf("open the jobs' cgroup: %w", err)
	}
	return tree, nil
}

func configureNamespaces() error {
	if err := unix.Sethostname([]byte(Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	// A nested user namespace would hand capabilities back. seccomp cannot
	// prevent one, since it cannot read the flags of clone3.
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		return fmt.Errorf("forbid nested user namespaces: %w", err)
	}
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("raise the loopback interface: %w", err)
	}
	return nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// prepareForks runs on the thread that forks jobs. That thread alone joins the
// jobs' cgroups, so that they are born inside and the guest stays outside.
func prepareForks(plan *Plan) error {
	for _, tasks := range plan.CgroupTasks {
		if _, err := unix.Write(tasks, []byte("0")); err != nil {
			return fmt.Errorf("join a cgroup: %w", err)
		}
		closeFD(tasks)
	}
	for capability := uintptr(0); ; capability++ {
		if plan.hasWritableRoot() && slices.Contains(rootJobCapabilities, capability) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			return nil // past the last
		} else if err != nil {
			return fmt.Errorf("narrow the bounding set: %w", err)
		}
	}
}

// PreferForOOM has the kernel kill a job, and what it forks from now on, before
// the guest or anything else on the host when memory runs out.
func PreferForOOM(pid int) {
	if fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte("1000")) // it may have ended already
		closeFD(fd)
	}
}

func closeFD(fd int) { _ = unix.Close(fd) }
