package server

import (
	"bufio"
	"errors"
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

// An interpreter runs one context's cells. Each comes down its socket, and has a stdin, stdout and
// stderr of its own, so that nothing of one cell can show in the next. Its exit status comes back.
type interpreter struct {
	name    string
	user    *account
	process *process.Process
	// requests is the socket too, unless the interpreter reads them from a pipe.
	socket, requests *os.File
	answers          *bufio.Reader
	// cells counts those that it has been given.
	cells  int
	isBash bool
}

// A cell is one job's code, in the form that its kind of interpreter takes.
type cell interface {
	// launch starts an interpreter's process, and gives it its end of the socket.
	launch(in *interpreter, socket *os.File) (*process.Process, error)
	// run returns the exit status. It fails if the interpreter has ended, or is of no more use.
	run(in *interpreter) (code int, err error)
	// interrupt makes run return, and ends the processes that have started since an epoch.
	interrupt(in *interpreter, since process.Epoch, answered <-chan struct{})
}

func (cs *contexts) run(j *job, options *Options, spec *stream.Job) (exit stream.Exit) {
	began, since, program := time.Now(), process.Now(), spec.Program
	pipes := &pipes{}
	if program.Cell.Kind != stream.CellPython {
		pipes.named = &namedPipes{options: options, user: j.user, parents: []string{options.Temp, program.Home}}
		defer pipes.named.remove()
	}
	defer func() {
		pipes.closeTheirs()
		j.input.close()
		exit.OutputCut = j.process != nil && pipes.awaitStragglers(j.process, began.Add(spec.Timeout.Duration()), j.cancelled)
		pipes.drain()
	}()
	cell, err := j.newCell(options, spec, pipes)
	if err != nil {
		return stream.ExitFor(err)
	}
	in := cs.take(program.Cell.Context)
	if in != nil && !in.user.sameAs(j.user) {
		*cs = append(*cs, in)
		return stream.ExitFor(wire.Errorf(wire.CodeInvalidRequest, "the context runs as %.80q; name that user, or use another context", in.user.name))
	}
	if in == nil {
		if in, err = startInterpreter(program.Cell.Context, j.user, cell); err != nil {
			return unstarted(err, j.output.writer(stream.EventStderr))
		}
		exit.ResetBefore = wasKnown(options, program.Home, in.name)
	}
	j.begin(in.process, spec.HasInput)

	var failure error
	answered := make(chan struct{})
	in.cells++
	go func() {
		defer close(answered)
		exit.Code, failure = cell.run(in)
	}()
	if spec.HasInput && pipes.named != nil {
		defer pipes.named.admitReaders()()
	}
	status := j.await(answered, spec.Timeout)
	if status != wire.StatusCompleted {
		cell.interrupt(in, since, answered)
	}
	<-answered
	in.setDeadline(time.Time{})
	isShell := program.Cell.Kind == stream.CellShell
	exit.ResetDuring = failure != nil || closed(in.process.Done())
	switch {
	case !exit.ResetDuring:
		*cs = append(*cs, in)
	case isShell && closed(in.process.Done()): // as after any command, what it left in the background lives on
		in.close()
		exit.Code, _ = in.process.Wait()
	default:
		exit.Code = in.end()
	}
	if isShell && status != wire.StatusCompleted {
		exit.Code = killed
	}
	exit.Status, exit.Nanos = status, int64(time.Since(began))
	return exit
}

// newCell opens the cell's pipes, and finds its folder.
func (j *job) newCell(options *Options, spec *stream.Job, pipes *pipes) (cell, error) {
	stdio, err := j.connect(pipes, spec.HasInput, j.output.writer(stream.EventStderr))
	if err != nil {
		return nil, err
	}
	parts := cellParts{job: j, options: options, program: spec.Program, pipes: pipes, stdio: stdio}
	if spec.Program.Dir != "" {
		if parts.dir, err = j.workingDir(options, spec.Program.Dir); err != nil {
			return nil, err
		}
	}
	if spec.Program.Cell.Kind == stream.CellShell {
		return &shellCell{cellParts: parts}, nil
	}
	displays, err := pipes.from(j.output.writer(stream.EventDisplays))
	return &codeCell{parts, displays}, err
}

// cellParts are what every kind of cell is made of.
type cellParts struct {
	job     *job
	options *Options
	program stream.Program
	pipes   *pipes
	stdio   []*os.File
	// dir is the folder to change to, if the request names one.
	dir string
}

// take removes a live interpreter from the list, or makes room for one.
func (cs *contexts) take(name string) (in *interpreter) {
	if i := slices.IndexFunc(*cs, func(in *interpreter) bool { return in.name == name }); i >= 0 {
		in = (*cs)[i]
		if *cs = slices.Delete(*cs, i, i+1); !closed(in.process.Done()) {
			return in
		}
		in.close()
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

func startInterpreter(name string, user *account, first cell) (*interpreter, error) {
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
	ours, theirs := os.NewFile(uintptr(ends[0]), "context"), os.NewFile(uintptr(ends[1]), "context")
	defer theirs.Close()
	in := &interpreter{name: name, user: user, socket: ours, requests: ours, answers: bufio.NewReader(ours)}
	if in.process, err = first.launch(in, theirs); err != nil {
		in.close()
		return nil, err
	}
	go func() { // a child that it forked may hold the other end open
		<-in.process.Done()
		in.setDeadline(time.Now())
	}()
	return in, nil
}

func (in *interpreter) setDeadline(at time.Time) {
	_, _ = in.socket.SetDeadline(at), in.requests.SetDeadline(at) // they may be closed
}

func (in *interpreter) close() {
	in.socket.Close()
	in.requests.Close()
}

// end kills the interpreter with all that it started, and returns its exit status.
func (in *interpreter) end() int {
	in.close()
	select {
	case <-in.process.Done(): // it was on its way out, with a status of its own
	case <-time.After(50 * time.Millisecond):
	}
	in.process.Kill()
	code, _ := in.process.Wait()
	return code
}
