package launcher

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// name is the launcher's whole command line.
const name = "sandyard-launcher"

func init() {
	if len(os.Args) == 1 && os.Args[0] == name {
		done := make(chan struct{})
		go func() { // not on this goroutine, which is locked to its thread and so slow to wake
			defer close(done)
			serve()
		}()
		<-done
		syscall.Exit(0) // os.Exit would run the hooks of a program that never began
	}
}

// serve returns when the worker has gone, or cannot be understood. The worker then starts another launcher.
func serve() {
	_ = os.WriteFile("/proc/self/comm", []byte("launcher"), 0) // or else Linux lists it as exe
	closeInherited()
	control, err := ConnOf(os.Stdin)
	if err != nil {
		return
	}
	var s server
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for range ended {
			s.reap()
		}
	}()
	for {
		sockets, err := receiveFiles(control)
		if err != nil {
			return
		}
		go s.answer(os.NewFile(uintptr(sockets[0]), "start"))
	}
}

// closeInherited closes the descriptors that were leaked to the worker, and so to this process.
func closeInherited() {
	entries, _ := os.ReadDir("/dev/fd") // each guest closes them too
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > unix.Stderr && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// A server is the launcher's own side.
type server struct {
	// reaping is shared by the starts, so that no child is reaped before it has been identified and reported.
	reaping sync.RWMutex
	// awaited maps a child's pid to the connection of its start, while that is open.
	awaited sync.Map
}

func (s *server) answer(socket *os.File) {
	conn, err := ConnOf(socket)
	socket.Close()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	if pid := s.start(conn); pid != 0 {
		_, _ = io.Copy(io.Discard, conn) // until the worker hangs up
		s.awaited.CompareAndDelete(pid, conn)
	}
}

// start returns zero if it started nothing.
func (s *server) start(conn *net.UnixConn) (pid int) {
	descriptors, err := receiveFiles(conn)
	var r request
	if err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	s.reaping.RLock()
	defer s.reaping.RUnlock()
	var answer reply
	if err == nil {
		answer.Started, err = r.fork(descriptors)
	}
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
	if err == nil {
		s.awaited.Store(answer.Started.Pid, conn)
	} else if !errors.As(err, &answer.Errno) {
		return 0
	}
	_ = json.NewEncoder(conn).Encode(answer) // if the worker has given up, it has closed the child's stdin
	return answer.Started.Pid
}

func (r request) fork(descriptors []int) (process.Identity, error) {
	if cgroup := cgroupOf(&r.Attributes); cgroup != nil {
		last := len(descriptors) - 1
		*cgroup, descriptors = descriptors[last], descriptors[:last]
	}
	attributes := &syscall.ProcAttr{Dir: "/", Env: r.Env, Sys: &r.Attributes}
	for _, fd := range descriptors {
		attributes.Files = append(attributes.Files, uintptr(fd))
	}
	attributes.Files = slices.Insert(attributes.Files, unix.Stdout, uintptr(unix.Stdout))
	pid, err := syscall.ForkExec(string(r.Path), r.Args, attributes)
	if err != nil {
		return process.Identity{}, err
	}
	return process.Identify(pid)
}

func (s *server) reap() {
	s.reaping.Lock()
	defer s.reaping.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if conn, ok := s.awaited.LoadAndDelete(pid); ok {
			_ = json.NewEncoder(conn.(*net.UnixConn)).Encode(status) // the worker may have hung up
		}
	}
}
