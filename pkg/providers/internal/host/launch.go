package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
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

// command shares nothing with the worker: no stdio, terminal, folder or variable.
func (l *Launch) command(ctx context.Context) *exec.Cmd {
	l.Attributes.Setsid = true
	cmd := exec.CommandContext(ctx, l.Path)
	cmd.Args = []string{"sandyard-guest", guest.CommandServe}
	cmd.Env = []string{"GOMAXPROCS=2"}
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", l.files, &l.Attributes
	return cmd
}

// Try has a guest set itself up and exit, and returns why it could not.
func (l *Launch) Try(ctx context.Context) error {
	l.Config.Family = process.NewFamily()
	cmd := l.command(ctx)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	config, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := l.start(ctx, cmd); err != nil {
		return err
	}
	_, _ = config.Write(wire.Marshal(l.Config)) // a guest that has ended says why
	config.Close()
	err = cmd.Wait()
	if err != nil && output.Len() > 0 {
		return errors.New(strings.TrimSpace(output.String()))
	}
	return err
}

func (l *Launch) start(ctx context.Context, cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil || l.Started == nil {
		return err
	}
	err := l.Started(ctx, cmd.Process.Pid)
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	return err
}

// spareOrNew returns a guest that has its files, and the stdin on which it waits for its Config.
func (l *Launch) spareOrNew(ctx context.Context, log *os.File) (*exec.Cmd, io.WriteCloser, error) {
	if l.canUseSpare() {
		if s := spares.take(l.Kind); s != nil {
			if s.assign(l, log) == nil {
				return s.cmd, s.stdin, nil
			}
			go s.discard()
		}
	}
	stdin, config, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer stdin.Close()
	cmd := l.command(context.WithoutCancel(ctx))
	cmd.Stdin, cmd.Stderr = stdin, log
	if err := l.start(ctx, cmd); err != nil {
		config.Close()
		return nil, nil, err
	}
	return cmd, config, nil
}

func (l *Launch) canUseSpare() bool { return l.Kind != nil && len(l.files) <= guest.SpareFiles }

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
	log, err := os.OpenFile(filepath.Join(place.Run, logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return record{}, err
	}
	defer log.Close()
	cmd, config, err := l.spareOrNew(ctx, log)
	if err != nil {
		return record{}, err
	}
	defer config.Close()
	id, err := process.Identify(cmd.Process.Pid)
	started := record{Guest: id, Family: l.Config.Family, fingerprints: p.fingerprints, Root: root}
	if err == nil {
		err = errors.Join(place.Store(recordFile, started), place.keepCopy(started))
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return record{}, err
	}
	// Nobody waits for it: its Identity reaps it.
	_ = cmd.Process.Release()
	_, err = config.Write(wire.Marshal(l.Config))
	if l.canUseSpare() {
		go spares.refill(l.Kind) // now, while this process would only wait for the guest to build its root
	}
	return started, err
}
