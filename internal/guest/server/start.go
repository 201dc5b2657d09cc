package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// shell ignores PATH, which a request may have changed.
func shell() string {
	for _, path := range []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"} {
		if isProgram(path) {
			return path
		}
	}
	return "/bin/sh"
}

var devNull = sync.OnceValues(func() (*os.File, error) { return os.Open(os.DevNull) })

// An execError says that a program cannot be run. As in a shell, that is an
// exit status, not a refusal.
type execError struct {
	program string
	cause   error
}

func (e *execError) code() int {
	if errors.Is(e.cause, fs.ErrNotExist) {
		return 127
	}
	return 126
}

func (e *execError) Error() string {
	if errors.Is(e.cause, fs.ErrNotExist) {
		return fmt.Sprintf("%.200s: command not found", e.program)
	}
	return fmt.Sprintf("%.200s: %v", e.program, e.cause)
}

// start starts the job's process, whose stderr goes to the given function.
func (j *job) start(options *Options, job *stream.Job, stderr func([]byte)) (*process.Process, *pipes, error) {
	spec, source, err := j.resolve(options, job.Program)
	if err != nil {
		return nil, nil, err
	}

	pipes := &pipes{}
	if size := job.Program.Terminal; size != nil {
		spec.Terminal = true
		spec.Files, err = j.connectTerminal(pipes, *size)
	} else {
		spec.Files, err = j.connect(pipes, job.HasInput || job.Program.OpenInput, stderr)
	}
	var p *process.Process
	if err == nil {
		p, err = j.launch(options, spec, pipes, source)
	}
	pipes.closeTheirs()
	if err != nil {
		j.input.close()
		pipes.drain()
		return nil, nil, err
	}
	j.begin(p, job.HasInput)
	return p, pipes, nil
}

// launch gives the process its source, if it has any, and then further files.
func (j *job) launch(options *Options, spec process.Spec, pipes *pipes, source string, further ...*os.File) (*process.Process, error) {
	if source != "" {
		pipe, err := pipes.to(source)
		if err != nil {
			return nil, err
		}
		spec.Files = slices.Concat(spec.Files, []*os.File{pipe}, further)
	}
	// Until its exec the child has the guest's descriptors, so it must not follow the folder's path by itself.
	dir, err := options.openFolder(spec.Dir)
	if err != nil {
		return nil, badCwd(spec.Dir, err)
	}
	defer dir.close()
	spec.Dir = dir.path
	j.user.take(spec.Files)
	p, err := options.Start(spec)
	if err != nil {
		return nil, explainStart(err, spec.Argv[0], options.Pids)
	}
	return p, nil
}

// connect returns the process's stdio.
func (j *job) connect(pipes *pipes, hasInput bool, stderr func([]byte)) ([]*os.File, error) {
	fds, errs := make([]*os.File, 3), make([]error, 3)
	if hasInput {
		fds[0], errs[0] = j.input.open(pipes)
		pipes.theirs = append(pipes.theirs, fds[0])
		pipes.stdin, _ = fds[0].Stat() // it fails only if the pipe did
	} else {
		fds[0], errs[0] = devNull()
	}
	fds[1], errs[1] = pipes.from(j.output.writer(stream.EventStdout))
	fds[2], errs[2] = pipes.from(stderr)
	return fds, errors.Join(errs...)
}

// resolve finds a program's user, folder and executable.
func (j *job) resolve(options *Options, program stream.Program) (spec process.Spec, source string, err error) {
	if options.ImageEnv != nil {
		program.Env = overImage(options.ImageEnv, program.Env)
	}
	spec = process.Spec{Argv: program.Argv, Env: program.Env}
	if j.user != nil {
		spec.Credential = &j.user.credential
	}
	source, shell := program.Source, shell()
	switch {
	case len(spec.Argv) > 0:
	case program.Command == "":
		spec.Argv = []string{shell, "-i"}
	case strings.Contains(program.Command, "pgrep"), strings.Contains(program.Command, "pkill"):
		// They would find their pattern in the shell's arguments. Other commands are spared the cost of a pipe and a fork.
		spec.Argv, source = stream.SourcedProgram(shell, program.Command)
	default:
		spec.Argv, source = stream.ShellProgram(shell, program.Command)
	}
	if _, set := variable(spec.Env, "SHELL"); !set {
		spec.Env = append(slices.Clip(spec.Env), "SHELL="+shell)
	}
	if spec.Dir, err = j.workingDir(options, program.Dir); err != nil {
		return spec, "", err
	}
	spec.Path, err = lookPath(spec)
	return spec, source, err
}

// overImage adds an image's variables to a job's.
func overImage(image, job []string) []string {
	first, _ := variable(job, "PATH")
	last, _ := variable(image, "PATH")
	env := []string{"PATH=" + strings.TrimPrefix(first+":"+cmp.Or(last, "/usr/local/bin:/usr/bin:/bin"), ":")}
	for _, v := range slices.Concat(job, image) {
		name, _, _ := strings.Cut(v, "=")
		if _, set := variable(env, name); !set {
			env = append(env, v)
		}
	}
	return env
}

func (j *job) workingDir(options *Options, cwd string) (string, error) {
	dir := cwd
	if inside, ok := wire.WorkspacePath(cwd); !filepath.IsAbs(cwd) {
		dir = filepath.Join(options.startDir(), inside)
	} else if ok {
		dir = filepath.Join(options.Workspace, inside)
	}
	err := j.user.do(func() error {
		err := unix.Stat(dir+"/.", new(unix.Stat_t))
		// Otherwise one chmod would lock every later job out.
		if errors.Is(err, fs.ErrPermission) && dir == options.Workspace && os.Chmod(dir, 0o755) == nil {
			return nil
		}
		return err
	})
	if err != nil && options.Image != nil {
		return "", badCwd(dir, err)
	} else if err != nil {
		return "", badCwd(cmp.Or(cwd, wire.Workspace), err)
	}
	return dir, nil
}

func badCwd(cwd string, err error) error {
	return wire.Errorf(wire.CodeInvalidRequest, "cannot start in the cwd %.200q: %v", cwd, err)
}

// lacks reports whether the program that a job needs is missing from its PATH. One that is named by a path is left to fail by itself.
func lacks(options *Options, program *stream.Program) bool {
	_, err := lookPath(process.Spec{Argv: []string{program.Needs}, Env: program.Env, Dir: options.startDir()})
	return err != nil
}

func lookPath(spec process.Spec) (string, error) {
	name := spec.Argv[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	path, _ := variable(spec.Env, "PATH")
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(spec.Dir, dir)
		}
		if candidate := filepath.Join(dir, name); isProgram(candidate) {
			return candidate, nil
		}
	}
	return "", &execError{program: name, cause: fs.ErrNotExist}
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

func variable(env []string, name string) (value string, set bool) {
	for _, v := range env {
		if value, ok := strings.CutPrefix(v, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func explainStart(err error, program string, pids int64) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EAGAIN:
		return atPidsLimit(pids)
	case syscall.E2BIG:
		return wire.Errorf(wire.CodeTooLarge, "the arguments and the environment are over the system's limit")
	case syscall.ENOMEM:
		return wire.Errorf(wire.CodeQuotaExceeded, "the sandbox has no memory left to start a process in (memory_mb)")
	case syscall.ENOENT, syscall.EACCES, syscall.EPERM, syscall.ENOEXEC, syscall.ENOTDIR, syscall.EISDIR,
		syscall.ELOOP, syscall.ENAMETOOLONG, syscall.ETXTBSY:
		return &execError{program: program, cause: errno}
	default:
		return fmt.Errorf("start %.200q: %w", program, err)
	}
}

func atPidsLimit(pids int64) *wire.Error {
	limit := "the system's limit on processes and threads"
	if pids > 0 {
		limit = fmt.Sprintf("its limit of %d processes and threads (pids)", pids)
	}
	err := wire.Errorf(wire.CodeQuotaExceeded, "the sandbox is at %s. Try again when some of its background processes have ended; "+
		"they all end when it is stopped for being idle, which keeps its files, or when the session is destroyed", limit)
	err.Retryable = true
	return err
}
