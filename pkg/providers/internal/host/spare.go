package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest"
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

type kindKey struct{ program, name string }

// spares has at most one of each kind, and nil while that starts. It is the
// process's, since a provider is never closed, and a reload makes new ones.
var spares = shelf{held: map[kindKey]*spare{}}

type shelf struct {
	mu   sync.Mutex
	held map[kindKey]*spare
}

// refill starts a spare unless there is one. If that fails, the next guest is started without.
func (sh *shelf) refill(kind *Kind) {
	key := kindKey{kind.Program, kind.Name}
	sh.mu.Lock()
	_, present := sh.held[key]
	if !present {
		sh.held[key] = nil
	}
	sh.mu.Unlock()
	if present {
		return
	}
	s, err := startSpare(kind)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if err != nil {
		delete(sh.held, key)
		return
	}
	sh.held[key] = s
	s.expiry = time.AfterFunc(spareLife, func() {
		sh.mu.Lock()
		defer sh.mu.Unlock()
		if sh.held[key] == s {
			delete(sh.held, key)
			go s.discard()
		}
	})
}

// take returns nil unless a spare is ready.
func (sh *shelf) take(kind *Kind) *spare {
	key := kindKey{kind.Program, kind.Name}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	s := sh.held[key]
	if s != nil {
		delete(sh.held, key)
		s.expiry.Stop()
	}
	return s
}

// A spare is a guest that has started in its namespaces, and has no sandbox yet.
// It exits when its stdin closes with no Config, and so when this process ends.
type spare struct {
	guest *launcher.Process
	// program and mounts are from before it started. The second is this process's table of mounts, kept open.
	program os.FileInfo
	mounts  *os.File
	expiry  *time.Timer
}

func startSpare(kind *Kind) (_ *spare, err error) {
	s := &spare{}
	defer func() {
		if err != nil {
			s.discard()
		}
	}()
	if s.program, err = os.Stat(kind.Program); err != nil {
		return nil, err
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
	// A guest of a release with no spares never answers.
	return s, s.awaitAnswer(spareLife)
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
	if err := kind.Prepare(l); err != nil {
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

// isFresh reports whether a guest that started now would have the same program, and see the same mounts.
func (s *spare) isFresh(kind *Kind) bool {
	program, err := os.Stat(kind.Program)
	if err != nil || !os.SameFile(program, s.program) || !program.ModTime().Equal(s.program.ModTime()) {
		return false
	}
	changes, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mounts.Fd()), Events: unix.POLLPRI}}, 0)
	return err == nil && changes == 0
}

// assign gives the spare all that a guest would inherit. It has used none of it until it has its Config.
func (s *spare) assign(l *Launch, log *os.File) error {
	if !s.isFresh(l.Kind) {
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
	defer socket.Close()
	if _, _, err := socket.WriteMsgUnix([]byte{0}, unix.UnixRights(descriptors...), nil); err != nil {
		return fmt.Errorf("send the files: %w", err)
	}
	if err := s.awaitAnswer(assignTimeout); err != nil {
		return err
	}
	s.mounts.Close()
	return nil
}

// discard ends a spare, however far its start got.
func (s *spare) discard() {
	if s.guest != nil {
		discard(s.guest)
	}
	s.mounts.Close()
}
