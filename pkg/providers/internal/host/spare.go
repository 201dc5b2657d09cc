package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/launcher"
)

const (
	// spareLife is short, since a spare keeps the host's mounts and the guest's program busy.
	spareLife = 10 * time.Second
	// assignTimeout is how long a spare has to answer, before a guest is started in its place.
	assignTimeout = time.Second
)

// A Kind is a way to start a guest's process that is the same for any sandbox and profile.
type Kind struct {
	// Program is the path of the guest's program. Kinds with the same Program and Name are the same.
	Program, Name string
	// Prepare sets the Path, Attributes and Started of a Launch that has no sandbox.
	Prepare func(*Launch) error
}

// A spare is a guest that has started in its namespaces and built any base of its root, and has no sandbox yet.
// It exits when its stdin closes with no Config, and so when this process ends.
type spare struct {
	guest  *launcher.Process
	cgroup *cgroup.Group // may be nil
	// sources and mounts are from before it started. The first has its program and what its base
	// shows, by path, and nil for what was missing. The second is this process's table of mounts, kept open.
	sources map[string]fs.FileInfo
	mounts  *os.File
}

func startSpare(kind *Kind, base *confine.Plan) (_ *spare, err error) {
	s := &spare{sources: map[string]fs.FileInfo{}}
	defer func() {
		if err != nil {
			s.discard()
		}
	}()
	s.sources[kind.Program], _ = os.Stat(kind.Program)
	for _, m := range cmp.Or(base, &confine.Plan{}).Mounts {
		s.sources[m.Source], _ = os.Stat(m.Source)
	}
	// Not os.Open, whose poller would use up the news of a change.
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s.mounts = os.NewFile(uintptr(mounts), "mounts")
	if err := s.start(kind); err != nil {
		return nil, err
	}
	_ = s.guest.Stdin.SetWriteDeadline(time.Now().Add(spareLife)) // it fails only on a closed file
	if err := stream.NewFramer(s.guest.Stdin, 0).Send(guest.Config{Plan: base}, nil); err != nil {
		return nil, err
	}
	// A guest of a release with no spares never answers.
	if err := s.awaitAnswer(spareLife); err != nil {
		return nil, err
	}
	return s, s.guest.Stdin.SetWriteDeadline(time.Time{})
}

func (s *spare) start(kind *Kind) error {
	l := &Launch{}
	defer l.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	for range guest.SpareFiles {
		l.Pass(null)
	}
	err = kind.Prepare(l)
	s.cgroup = l.Cgroup
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), spareLife)
	defer cancel()
	s.guest, err = l.start(ctx, null, true)
	return err
}

func (s *spare) awaitAnswer(timeout time.Duration) error {
	if err := s.guest.Stdin.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := s.guest.Stdin.Read(make([]byte, 1))
	return err
}

// isFresh reports whether a guest that started now would have the same program, and see the same files and mounts.
func (s *spare) isFresh() bool {
	for path, then := range s.sources {
		now, _ := os.Stat(path)
		if (now == nil) != (then == nil) || now != nil && !isUnchanged(then, now) {
			return false
		}
	}
	changes, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mounts.Fd()), Events: unix.POLLPRI}}, 0)
	return err == nil && changes == 0
}

func isUnchanged(then, now fs.FileInfo) bool {
	return os.SameFile(then, now) && then.ModTime().Equal(now.ModTime()) && then.Mode() == now.Mode()
}

// sendFiles gives the spare all that a guest would inherit. It has used none of it until it has its Config.
func (s *spare) sendFiles(l *Launch, log *os.File) error {
	if !s.isFresh() {
		return errors.New("the spare is out of date")
	}
	descriptors := []int{int(log.Fd())}
	for _, f := range l.files {
		descriptors = append(descriptors, int(f.Fd()))
	}
	socket, err := launcher.ConnOf(s.guest.Stdin)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	if _, _, err := socket.WriteMsgUnix([]byte{0}, unix.UnixRights(descriptors...), nil); err != nil {
		return fmt.Errorf("send the files: %w", err)
	}
	return nil
}

// discard ends a spare, however far its start got. s may be nil.
func (s *spare) discard() {
	if s == nil {
		return
	}
	if s.guest != nil {
		discard(s.guest)
	}
	if s.cgroup != nil {
		ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
		defer cancel()
		_ = s.cgroup.Remove(ctx) // or else a later worker sweeps it away
	}
	s.mounts.Close()
}
