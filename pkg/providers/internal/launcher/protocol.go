package launcher

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// Each start has a connection of its own, which the launcher is sent on its stdin. There it is sent the process's
// descriptors but for stdout, with that of any cgroup last, and then a request. It sends a reply,
// and at the process's end its status.

type request struct {
	Path       []byte // a path need not be UTF-8
	Args, Env  []string
	Attributes syscall.SysProcAttr
}

type reply struct {
	Started process.Identity
	Errno   syscall.Errno
}

// filesPerMessage is under the kernel's limit. Each message has one byte, which is 1 if more follow.
const filesPerMessage = 250

func sendFiles(conn *net.UnixConn, descriptors ...int) error {
	for ; len(descriptors) > filesPerMessage; descriptors = descriptors[filesPerMessage:] {
		if _, _, err := conn.WriteMsgUnix([]byte{1}, unix.UnixRights(descriptors[:filesPerMessage]...), nil); err != nil {
			return err
		}
	}
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(descriptors...), nil)
	return err
}

// receiveFiles returns at least one descriptor, or an error. Those that it returns must be closed either way.
func receiveFiles(conn *net.UnixConn) (descriptors []int, err error) {
	const descriptorBytes = 4
	more, control := []byte{1}, make([]byte, unix.CmsgSpace(filesPerMessage*descriptorBytes))
	for more[0] == 1 {
		_, n, flags, _, err := conn.ReadMsgUnix(more, control)
		if err != nil {
			return descriptors, err
		}
		messages, err := unix.ParseSocketControlMessage(control[:n])
		if err != nil || len(messages) != 1 {
			return descriptors, errors.New("no files came")
		}
		batch, err := unix.ParseUnixRights(&messages[0])
		descriptors = append(descriptors, batch...)
		if err != nil || len(batch) == 0 || flags&unix.MSG_CTRUNC != 0 {
			return descriptors, errors.New("the files did not all come")
		}
	}
	return descriptors, nil
}

// socketPair's second end has deadlines.
func socketPair() (theirs, ours *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	unix.CloseOnExec(pair[0])
	unix.CloseOnExec(pair[1])
	_ = unix.SetNonblock(pair[1], true) // it cannot fail on a new socket
	return os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket"), nil
}

func connect() (conn *net.UnixConn, theirs *os.File, err error) {
	theirs, ours, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	defer ours.Close()
	if conn, err = ConnOf(ours); err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}

// ConnOf returns a connection for a unix socket, such as a Process's Stdin. Both must be closed.
func ConnOf(socket *os.File) (*net.UnixConn, error) {
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
