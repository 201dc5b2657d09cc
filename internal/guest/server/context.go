package server

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// contextFolder, in the state folder, has a file for each context that has ever had variables to lose.
	contextFolder = "contexts"
	// maxContexts is how many stay alive. The longest unused makes room.
	maxContexts = 16
	// interruptGrace is how long a cell has to give way, before its interpreter is killed.
	interruptGrace = 2 * time.Second
)

// contexts are a sandbox's interpreters, the longest unused first. Cells take turns, so they need no lock.
type contexts []*interpreter

// An interpreter runs one context's cells. Each comes down its socket with a stdin, stdout, stderr
// and displays of its own, so that nothing of one cell can show in the next. Its exit status comes back.
type interpreter struct {
	name    string
	user    *account
	process *process.Process
	socket  *os.File
}

func (cs *contexts) run(j *job, options *Options, spec *stream.Job) (exit stream.Exit) {
	began, since, stderr := time.Now(), process.Now(), j.output.writer(stream.EventStderr)
	pipes := &pipes{}
	defer func() {
		pipes.closeTheirs()
		j.input.close()
		exit.OutputCut = j.process != nil && pipes.awaitStragglers(j.process, began.Add(spec.Timeout.Duration()), j.cancelled)
		pipes.drain()
	}()
	files, err1 := j.connect(pipes, spec.HasInput, stderr)
	displays, err2 := pipes.from(j.output.writer(stream.EventDisplays))
	cell, err3 := j.encodeCell(options, &spec.Program)
	if err := errors.Join(err1, err2, err3); err != nil {
		return stream.ExitFor(err)
	}
	in := cs.take(spec.Program.Cell.Context)
	if in != nil && !in.user.sameAs(j.user) {
		*cs = append(*cs, in)
		return stream.ExitFor(wire.Errorf(wire.CodeInvalidRequest, "the context runs as %.80q; name that user, or use another context", in.user.name))
	}
	if in == nil {
		var err error
		if in, err = j.startInterpreter(options, spec.Program, pipes, files); err != nil {
			return unstarted(err, stderr)
		}
		exit.ResetBefore = wasKnown(options, spec.Program.Home, in.name)
	}
	j.user.take(append(files, displays))
	j.begin(in.process, spec.HasInput)

	var failure error
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		exit.Code, failure = in.exchange(cell, append(files, displays))
	}()
	status := j.await(answered, spec.Timeout)
	if status != wire.StatusCompleted {
		_ = in.socket.SetDeadline(time.Now().Add(interruptGrace))
		if !in.process.Interrupt(since, interruptGrace) {
			in.process.Kill()
		}
	}
	<-answered
	if exit.ResetDuring = failure != nil || closed(in.process.Done()); exit.ResetDuring {
		exit.Code = in.end()
	} else {
		*cs = append(*cs, in)
	}
	exit.Status, exit.Nanos = status, int64(time.Since(began))
	return exit
}

// take removes a live interpreter from the list, or makes room for one.
func (cs *contexts) take(name string) (in *interpreter) {
	if i := slices.IndexFunc(*cs, func(in *interpreter) bool { return in.name == name }); i >= 0 {
		in = (*cs)[i]
		if *cs = slices.Delete(*cs, i, i+1); !closed(in.process.Done()) {
			return in
		}
		in.socket.Close()
	}
	if len(*cs) == maxContexts {
		(*cs)[0].end()
		*cs = slices.Delete(*cs, 0, 1)
	}
	return nil
}

// wasKnown notes a context, and reports whether it had been noted before.
func wasKnown(options *Options, home, name string) bool {
	dir, err := options.makeFolder(filepath.Join(options.stateDir(home), contextFolder), 0o700)
	if err != nil {
		return false
	}
	defer dir.close()
	note, err := os.OpenFile(dir.join(name), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	note.Close()
	return errors.Is(err, os.ErrExist)
}

// startInterpreter gives it the first cell's stdio, where a failure to start then shows.
func (j *job) startInterpreter(options *Options, program stream.Program, pipes *pipes, stdio []*os.File) (*interpreter, error) {
	spec, source, err := j.resolve(options, program)
	if err != nil {
		return nil, err
	}
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
		err = syscall.SetNonblock(ends[0], true)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	in, theirs := &interpreter{name: program.Cell.Context, user: j.user, socket: os.NewFile(uintptr(ends[0]), "context")}, os.NewFile(uintptr(ends[1]), "context")
	defer theirs.Close()
	spec.Files = stdio
	if in.process, err = j.launch(options, spec, pipes, source, theirs); err != nil {
		in.socket.Close()
		return nil, err
	}
	go func() { // a child that it forked may hold the other end open
		<-in.process.Done()
		_ = in.socket.SetDeadline(time.Now())
	}()
	return in, nil
}

// encodeCell gives a 32-bit length, and then the code, the cwd and each variable, with a NUL between them.
func (j *job) encodeCell(options *Options, program *stream.Program) (_ []byte, err error) {
	var dir string
	if program.Dir != "" {
		dir, err = j.workingDir(options, program.Dir)
	}
	cell := bytes.NewBuffer(make([]byte, 4, 5+len(program.Cell.Code)+len(dir)))
	cell.WriteString(program.Cell.Code + "\x00" + dir)
	for name, value := range program.Cell.Env {
		cell.WriteString("\x00" + name + "=" + value)
	}
	binary.BigEndian.PutUint32(cell.Bytes(), uint32(cell.Len()-4))
	return cell.Bytes(), err
}

func (in *interpreter) exchange(cell []byte, files []*os.File) (code int, err error) {
	fds := make([]int, len(files))
	for i, f := range files {
		fds[i] = int(f.Fd())
	}
	var sent int
	if err := onDescriptor(in.socket, func(fd int) (err error) {
		sent, err = syscall.SendmsgN(fd, cell, syscall.UnixRights(fds...), nil, 0)
		return err
	}); err != nil {
		return 0, err
	}
	if sent < len(cell) {
		if _, err := in.socket.Write(cell[sent:]); err != nil {
			return 0, err
		}
	}
	var status [1]byte
	if _, err := io.ReadFull(in.socket, status[:]); err != nil {
		return 0, err
	}
	_ = in.socket.SetDeadline(time.Time{})
	return int(status[0]), nil
}

// end kills the interpreter with all that it started, and returns its exit status.
func (in *interpreter) end() int {
	in.socket.Close()
	select {
	case <-in.process.Done(): // it was on its way out, with a status of its own
	case <-time.After(50 * time.Millisecond):
	}
	in.process.Kill()
	code, _ := in.process.Wait()
	return code
}
