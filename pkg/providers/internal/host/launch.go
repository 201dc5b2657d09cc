package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/launcher"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Launch is how to start one guest.
type Launch struct {
	Path       string
	Attributes syscall.SysProcAttr
	Config     guest.Config
	// Started, if set, is called once the guest's process exists, before it gets its Config.
	Started func(ctx context.Context, pid int) error
	// Kind, if set, lets a spare stand in for a new process, and has another started for the next Launch.
	Kind *Kind
	// Cgroup is one that Kind.Prepare has made for a spare. It is removed with the spare, unless JoinCgroup has taken it over.
	Cgroup *cgroup.Group
	// JoinCgroup, if set, completes the Launch, and may pass one file. It gets the Cgroup of the spare, or nil if there is none.
	JoinCgroup func(*cgroup.Group) error

	files, held []*os.File
}

// Pass has the guest inherit f, and returns its descriptor there. The Launch owns f.
func (l *Launch) Pass(f *os.File) int {
	l.files = append(l.files, f)
	l.Config.Files = len(l.files)
	return guest.FirstFile + len(l.files) - 1
}

// Hold keeps f open for as long as the Launch, without giving it to the guest.
func (l *Launch) Hold(f *os.File) { l.held = append(l.held, f) }

// Close closes the files that were passed or held.
func (l *Launch) Close() {
	for _, f := range slices.Concat(l.files, l.held) {
		f.Close()
	}
}

// start returns a guest that waits on its stdin. It shares nothing with the worker: no stdio, terminal, folder or variable.
func (l *Launch) start(ctx context.Context, log *os.File, asSpare bool) (*launcher.Process, error) {
	l.Attributes.Setsid = true
	started, err := launcher.Start(ctx, launcher.Command{
		Path: l.Path, Args: []string{"sandyard-guest", guest.CommandServe}, Env: []string{"GOMAXPROCS=2"},
		Attributes: l.Attributes, SocketStdin: asSpare, Stderr: log, Files: l.files,
	})
	if err != nil || l.Started == nil {
		return started, err
	}
	if err := l.Started(ctx, started.Pid); err != nil {
		discard(started)
		return nil, err
	}
	return started, nil
}

// discard ends a guest that has not had its Config.
func discard(started *launcher.Process) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	_ = started.Kill(ctx) // it has no jobs, and is of no harm if it lingers
	started.Close()
}

// Try has a guest set itself up and exit, and returns why it could not.
func (l *Launch) Try(ctx context.Context) error {
	l.Config.Family = process.NewFamily()
	output, log, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	started, err := l.start(ctx, log, false)
	log.Close()
	if err != nil {
		return err
	}
	defer started.Close()
	defer context.AfterFunc(ctx, func() { discard(started) })()
	_, _ = started.Stdin.Write(wire.Marshal(l.Config)) // a guest that has ended says why
	started.Stdin.Close()
	said, _ := io.ReadAll(output) // the status says more than a failed read
	status, err := started.Status()
	switch {
	case err != nil, status == 0:
		return err
	case len(said) > 0:
		return errors.New(strings.TrimSpace(string(said)))
	case status.Signaled():
		return fmt.Errorf("signal: %v", status.Signal())
	}
	return fmt.Errorf("exit status %d", status.ExitStatus())
}

// run gives a spare or a new guest its Config, once keep has recorded that guest. keep may be called again, for another.
func (l *Launch) run(ctx context.Context, log *os.File, keep func(process.Identity) error) error {
	var s *spare
	if l.canUseSpare() {
		base, _ := l.Config.Plan.Split()
		var refill func()
		s, refill = spares.take(ctx, l.Kind, base)
		defer refill() // last, when this process would only wait for the guest
	}
	err := l.joinCgroup(s)
	// The record is written while the spare takes its files.
	if err == nil && s != nil && s.sendFiles(l, log) == nil && keep(s.guest.Identity) == nil && s.awaitAnswer(assignTimeout) == nil {
		s.mounts.Close()
		config := l.Config
		_, config.Plan = config.Plan.Split()
		return configure(s.guest, config)
	}
	go s.discard()
	if err != nil {
		return err
	}
	started, err := l.start(ctx, log, false)
	if err != nil {
		return err
	}
	if err := keep(started.Identity); err != nil {
		discard(started)
		return err
	}
	return configure(started, l.Config)
}

// configure leaves the guest to itself.
func configure(started *launcher.Process, config guest.Config) error {
	defer started.Close()
	_, err := started.Stdin.Write(wire.Marshal(config))
	return err
}

// joinCgroup takes a nil spare if there is none. If a spare turns out to be unfit, its cgroup serves the new guest.
func (l *Launch) joinCgroup(s *spare) error {
	if l.JoinCgroup == nil {
		return nil
	}
	if s == nil {
		return l.JoinCgroup(nil)
	}
	err := l.JoinCgroup(s.cgroup)
	if err == nil {
		s.cgroup = nil
	}
	return err
}

func (l *Launch) canUseSpare() bool { return l.Kind != nil && len(l.files) < guest.SpareFiles }

// launch starts a guest that outlives this process. Its socket listens at once.
func (p *provider) launch(ctx context.Context, place Place, ref providers.Ref) (record, error) {
	l := &Launch{Config: guest.Config{Family: process.NewFamily()}}
	defer l.Close()
	listener, err := listen(place.Run)
	if err != nil {
		return record{}, fmt.Errorf("make the guest's socket: %w", err)
	}
	l.Config.Listener = l.Pass(listener)
	root, err := p.prepare(ctx, place, ref, l)
	if err != nil {
		return record{}, err
	}
	l.planTrust(ref.Egress, p.javaEnv)
	log, err := os.OpenFile(filepath.Join(place.Run, logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return record{}, err
	}
	defer log.Close()
	started := record{Family: l.Config.Family, fingerprints: p.fingerprints, Root: root}
	err = l.run(ctx, log, func(id process.Identity) error {
		started.Guest = id
		return errors.Join(place.Store(recordFile, started), place.keepCopy(started))
	})
	return started, err
}
