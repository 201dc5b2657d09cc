package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/duplex"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// hosts replaces the empty file that the engine leaves in a copy of an image.
const hosts = "127.0.0.1 localhost " + confine.Hostname + "\n::1 localhost\n"

// A nestedConfig is what a container's pid 1 tells the guest that it starts.
type nestedConfig struct {
	Config Config
	Probe  bool
}

// nest is pid 1 of the container. It runs nothing of the image's, and no job can see it.
func nest(argument string) error {
	// Its threads count against the jobs' limit, so it must need no new one while it waits.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(-1)
	var n Nested
	if err := decodeArgument(argument, &n); err != nil {
		return err
	}
	syscall.Umask(0o022)
	if err := n.prepareVolume(); err != nil {
		return fmt.Errorf("prepare the volume: %w", err)
	}
	config := n.config()
	tree, err := overlay.Mount(overlay.Spec{Lower: []string{n.Lower}, Upper: n.upper(), Work: n.work(), UID: FirstNestedID, GID: FirstNestedID})
	if err != nil {
		return err
	}
	root := os.NewFile(uintptr(tree), "root")
	ids := []syscall.SysProcIDMap{{HostID: FirstNestedID, Size: NestedIDs}}
	argv := []string{confine.GuestPath, CommandNested, encodeArgument(nestedConfig{config, n.Probe})}
	guest, err := os.StartProcess(argv[0], argv, &os.ProcAttr{
		Env: []string{}, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr, root},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
			UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{},
		},
	})
	root.Close()
	if err != nil {
		return fmt.Errorf("start the guest in a user namespace: %w", err)
	}
	if err := confine.Retire(); err != nil {
		return err
	}
	state, err := guest.Wait()
	if err == nil && !state.Success() {
		err = fmt.Errorf("the sandbox ended with %s", state)
	}
	return err
}

func (n *Nested) upper() string { return filepath.Join(n.Changes, UpperFolder) }
func (n *Nested) work() string  { return filepath.Join(n.Changes, volume.Work) }

func (n *Nested) prepareVolume() error {
	err := errors.Join(os.MkdirAll(n.Changes, 0o700), os.MkdirAll(n.upper(), 0o755), os.MkdirAll(n.work(), 0o700))
	for _, folder := range []string{n.Workspace, n.Home} {
		var stat syscall.Stat_t
		err = errors.Join(err, os.MkdirAll(folder, 0o755), syscall.Lstat(folder, &stat))
		if stat.Uid < FirstNestedID {
			err = errors.Join(err, changeOwners(folder, toNested))
		}
	}
	return err
}

func (n *Nested) config() Config {
	const cgroups = "/sys/fs/cgroup" // the container's, where runtimes find their limits and the guest counts kills
	plan := &confine.Plan{
		Root: &confine.Root{Tree: FirstFile, Writable: true, New: isEmptyFolder(n.upper()), Files: map[string]string{"/etc/hosts": hosts, "/etc/resolv.conf": standin.ResolvConf}},
		Mounts: []confine.Mount{
			{Source: n.Workspace, Target: wire.Workspace, Writable: true, Volume: true},
			{Source: confine.GuestPath, Target: confine.GuestPath},
			{Source: cgroups, Target: cgroups, Optional: true},
		},
		ShmBytes: n.ShmBytes,
	}
	if !isEmptyFolder(n.Home) {
		plan.Mounts = append(plan.Mounts, confine.Mount{Source: n.Home, Target: confine.Home, Writable: true, Volume: true})
	}
	if exists(filepath.Join(n.Changes, volume.FilledMark)) { // what the snapshot lacks must not come back from the image
		plan.Root.New, plan.Root.Unchanged = false, !exists(filepath.Join(n.upper(), "etc/resolv.conf"))
	}
	return Config{
		Files: 1, Workspace: wire.Workspace, Temp: confine.Temp, Executable: confine.GuestPath,
		Pids: n.Pids, PolledMemoryMB: n.PolledMemoryMB, Image: &n.Image, Plan: plan,
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isEmptyFolder(path string) bool {
	entries, err := os.ReadDir(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0
}

// serveNested is pid 1 of the sandbox. It confines itself as a guest on a host does, and serves workers over the container's stdio.
func serveNested(argument string) error {
	runtime.GOMAXPROCS(2)
	var nested nestedConfig
	if err := decodeArgument(argument, &nested); err != nil {
		return err
	}
	config := &nested.Config
	if err := shedInheritance(config.Files); err != nil {
		return err
	}
	setLimits()
	supervisor, err := confine.EnterNested(config.Plan, process.NewFamily())
	if err != nil || nested.Probe {
		return err
	}
	s := server.New(containerOptions(config, supervisor))
	ended := make(chan error, 1)
	go func() { ended <- duplex.Serve(os.Stdin, os.Stdout, duplex.DefaultTiming, s.Attach) }()
	return awaitEnd(s, ended)
}
