package launcher

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// A Command is a program to start in the root folder. It must do nothing until it has read from its stdin, and exit
// if that ends first: a start that fails or is repeated may leave a process behind, whose stdin is then closed.
type Command struct {
	Path       string
	Args, Env  []string
	Attributes syscall.SysProcAttr
	// SocketStdin makes its stdin a unix socket, and not a pipe.
	SocketStdin bool
	// Files follow Stderr. Its stdout is the null device.
	Stderr *os.File
	Files  []*os.File
}

// A Process has been started. The launcher reaps it, or whoever adopts it when that has gone.
type Process struct {
	process.Identity
	// Stdin is the other end of its stdin.
	Stdin *os.File

	conn    *net.UnixConn
	replies *json.Decoder
}

// Close closes Stdin, and leaves the process running.
func (p *Process) Close() {
	p.Stdin.Close()
	_ = p.conn.Close()
}

// Status waits for the process to end. It fails if the launcher ends first.
func (p *Process) Status() (status syscall.WaitStatus, err error) {
	if err := p.replies.Decode(&status); err != nil {
		return 0, fmt.Errorf("%w: %w", errLost, err)
	}
	return status, nil
}

// startFrom makes a new stdin each time, so that no process of an earlier try can read what is meant for this one.
func (c Command) startFrom(ctx context.Context, control *net.UnixConn, deadline time.Time) (*Process, error) {
	makeStdin := os.Pipe
	if c.SocketStdin {
		makeStdin = socketPair
	}
	stdin, ours, err := makeStdin()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	conn, theirs, err := connect()
	if err != nil {
		ours.Close()
		return nil, err
	}
	p := &Process{Stdin: ours, conn: conn, replies: json.NewDecoder(conn)}
	_ = conn.SetDeadline(deadline)         // it fails only once the connection is closed
	_ = control.SetWriteDeadline(deadline) // a launcher that hangs lets its socket fill up
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = sendFiles(control, int(theirs.Fd()))
	theirs.Close()
	var answer reply
	if err == nil {
		err = c.send(conn, stdin)
	}
	if err == nil {
		err = p.replies.Decode(&answer)
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
		err = fmt.Errorf("%w: %w", errLost, err)
	case answer.Errno != 0:
		err = &fs.PathError{Op: "fork/exec", Path: c.Path, Err: answer.Errno}
	default:
		p.Identity, err = answer.Started, conn.SetDeadline(time.Time{})
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (c Command) send(conn *net.UnixConn, stdin *os.File) error {
	descriptors := []int{int(stdin.Fd()), int(c.Stderr.Fd())}
	for _, f := range c.Files {
		descriptors = append(descriptors, int(f.Fd()))
	}
	if cgroup := cgroupOf(&c.Attributes); cgroup != nil {
		descriptors = append(descriptors, *cgroup)
	}
	if err := sendFiles(conn, descriptors...); err != nil {
		return err
	}
	return json.NewEncoder(conn).Encode(request{Path: []byte(c.Path), Args: c.Args, Env: c.Env, Attributes: c.Attributes})
}
