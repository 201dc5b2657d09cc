package guest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// SpareFiles is how many files a spare can be given. It must inherit that many
// of any kind, which keep its runtime from taking their descriptors.
const SpareFiles = 64

// isSpare reports whether this guest was started before it had a sandbox, which a socket on stdin says.
func isSpare() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeSocket != 0
}

// prepareSpare does what it can of a start without a sandbox. It is sent a frame with a Config, of which only the base of a Plan is set.
func prepareSpare() error {
	var common Config
	if _, err := stream.NewFramer(os.Stdin, stream.MaxRequestBytes).Receive(&common); err != nil {
		return fmt.Errorf("read the base of the root: %w", err)
	}
	rehearse(&stream.Hello{}, &stream.Welcome{}, &stream.Equipped{}, &stream.Request{Job: &stream.Job{}, Egress: &stream.Egress{}}, &stream.Event{Exit: &stream.Exit{}})
	if common.Plan == nil {
		return nil
	}
	syscall.Umask(umask)
	if err := confine.BuildBase(common.Plan); err != nil {
		return err
	}
	// The first listener has the runtime probe the network, which is up by now.
	if listener, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
		listener.Close()
	}
	return nil
}

// rehearse has the codec learn the types of some messages, which takes far longer than any later use of them.
func rehearse(messages ...any) {
	for _, message := range messages {
		_ = wire.Unmarshal(wire.Marshal(message), message) // only the time matters
	}
}

// awaitFiles leaves a spare as if it had inherited its sandbox's stderr and files. It sends one
// byte when it is ready for them, and one when it has them. It fails once the worker has gone.
func awaitFiles() error {
	if _, err := os.Stdin.Write([]byte{0}); err != nil {
		return err
	}
	received, err := receiveFiles()
	if err != nil {
		return fmt.Errorf("receive the sandbox's files: %w", err)
	}
	for i, fd := range received {
		if err := errors.Join(unix.Dup2(fd, unix.Stderr+i), unix.Close(fd)); err != nil {
			return err
		}
	}
	for fd := unix.Stderr + len(received); fd < FirstFile+SpareFiles; fd++ {
		_ = unix.Close(fd) // it only kept a place
	}
	_, err = os.Stdin.Write([]byte{0})
	return err
}

func receiveFiles() ([]int, error) {
	const descriptorBytes = 4
	control := make([]byte, unix.CmsgSpace((1+SpareFiles)*descriptorBytes))
	for {
		_, n, flags, _, err := unix.Recvmsg(unix.Stdin, make([]byte, 1), control, 0)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, err
		}
		messages, err := unix.ParseSocketControlMessage(control[:n])
		if err != nil || len(messages) != 1 || flags&unix.MSG_CTRUNC != 0 {
			return nil, errors.New("they did not all come")
		}
		return unix.ParseUnixRights(&messages[0])
	}
}
