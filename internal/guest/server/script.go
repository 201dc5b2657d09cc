package server

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// runScript runs a program's source from a file.
func (j *job) runScript(options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	cwd, err := j.workingDir(options, spec.Program.Dir)
	if err != nil {
		return stream.ExitFor(err)
	}
	script := spec.Program.Script
	file := &scriptFile{options: options, user: j.user, name: script.Name}
	for _, parent := range script.Parents {
		err = j.user.do(func() error { return file.write(parent, spec.Program.Source, cwd) })
		if err == nil {
			break
		}
	}
	if err != nil {
		return stream.ExitFor(wire.Errorf(wire.CodeQuotaExceeded, "cannot write the code to a file in %s: %v; make room there with a command",
			strings.Join(script.Parents, " or "), err))
	}

	run := *spec
	run.Program.Argv, run.Program.Source = append(slices.Clip(script.Argv), filepath.Join(file.folder, file.name)), ""
	exit := j.runProgram(options, &run, stderr)
	go file.removeAfter(j.process)
	return exit
}

// A scriptFile is the file of a stream.Script. It is made and removed with the rights of the job's user.
type scriptFile struct {
	options      *Options
	user         *account
	folder, name string
}

func (f *scriptFile) write(parent, source, cwd string) error {
	f.folder = filepath.Join(parent, stream.ScriptFolderPrefix+rand.Text()[:10])
	above, err := f.options.openFolder(parent)
	if err != nil {
		return err
	}
	defer above.close()
	if err := os.Mkdir(above.join(filepath.Base(f.folder)), 0o700); err != nil {
		return err
	}
	if err = f.fill(source, cwd); err != nil {
		f.remove()
	}
	return err
}

func (f *scriptFile) fill(source, cwd string) error {
	dir, err := f.options.openFolder(f.folder)
	if err != nil {
		return err
	}
	defer dir.close()
	// It opens nothing that is there already, since a running job could have put a symlink there.
	file, err := os.OpenFile(dir.join(f.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = file.WriteString(source)
	if err := errors.Join(err, file.Close(), f.linkEntries(cwd, dir)); err != nil {
		return err
	}
	// A file that the code made here would never reach the workspace, so making one must fail.
	return os.Chmod(dir.path, 0o500)
}

func (f *scriptFile) linkEntries(from string, into folder) error {
	cwd, err := f.options.openFolder(from)
	if err != nil {
		return nil // the job's start will say why
	}
	defer cwd.close()
	dir, err := os.Open(cwd.path)
	if err != nil {
		return nil // a job can start in a folder that it cannot list
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(stream.MaxScriptLinks)
	for _, name := range names {
		err := os.Symlink(filepath.Join(from, name), into.join(name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// removeAfter waits for all that the job started, since any of it may run the file again. p is nil if nothing started.
func (f *scriptFile) removeAfter(p *process.Process) {
	for pause := 50 * time.Millisecond; p != nil && p.HasSurvivors(); pause = min(2*pause, time.Minute) {
		time.Sleep(pause)
	}
	_ = f.user.do(func() error { // at worst it stays until the next start
		f.remove()
		return nil
	})
}

// remove spares what a job has managed to write into the folder.
func (f *scriptFile) remove() {
	dir, err := f.options.openFolder(f.folder)
	if err != nil {
		return
	}
	defer dir.close()
	_ = os.Chmod(dir.path, 0o700)
	_ = os.RemoveAll(dir.join("__pycache__")) // Python makes it if it is root
	entries, _ := os.ReadDir(dir.path)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink || withoutExtension(entry.Name()) == withoutExtension(f.name) {
			_ = os.Remove(dir.join(entry.Name()))
		}
	}
	_ = os.Remove(f.folder)
}

func withoutExtension(name string) string { return strings.TrimSuffix(name, filepath.Ext(name)) }

// discardScripts removes the files of code that was running when the sandbox stopped.
func discardScripts(options *Options) {
	temp, err := options.openFolder(options.Temp)
	if err != nil {
		return
	}
	defer temp.close()
	names, _ := fs.Glob(os.DirFS(temp.path), stream.ScriptFolderPrefix+"*")
	for _, name := range names {
		_ = archive.RemovePath(temp.join(name)) // at worst it stays until a destroy
	}
}
