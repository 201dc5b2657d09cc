package server

import (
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
	cwd, err := workingDir(options.Workspace, spec.Program.Dir)
	if err != nil {
		return stream.ExitFor(err)
	}
	script := spec.Program.Script
	var file scriptFile
	for _, parent := range script.Parents {
		file, err = writeScript(parent, script.Name, spec.Program.Source, cwd)
		if err == nil {
			break
		}
	}
	if err != nil {
		return stream.ExitFor(wire.Errorf(wire.CodeQuotaExceeded, "cannot write the code to a file in %s: %v; make room there with a command",
			strings.Join(script.Parents, " or "), err))
	}

	run := *spec
	run.Program.Argv, run.Program.Source = append(slices.Clip(script.Argv), string(file)), ""
	exit := j.runProgram(options, &run, stderr)
	go file.removeAfter(j.process)
	return exit
}

// A scriptFile is the path of a stream.Script.
type scriptFile string

func writeScript(parent, name, source, cwd string) (scriptFile, error) {
	folder, err := os.MkdirTemp(parent, stream.ScriptFolderPrefix)
	if err != nil {
		return "", err
	}
	file := scriptFile(filepath.Join(folder, name))
	err = file.create(source)
	if err == nil {
		err = linkEntries(cwd, folder)
	}
	if err == nil {
		// A file that the code made here would never reach the workspace, so making one must fail.
		err = os.Chmod(folder, 0o500)
	}
	if err != nil {
		file.remove()
	}
	return file, err
}

// create opens nothing that is there already, since a running job could have put a symlink there.
func (f scriptFile) create(source string) error {
	file, err := os.OpenFile(string(f), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = file.WriteString(source)
	return errors.Join(err, file.Close())
}

func linkEntries(from, into string) error {
	dir, err := os.Open(from)
	if err != nil {
		return nil // a job can start in a folder that it cannot list
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(stream.MaxScriptLinks)
	for _, name := range names {
		err := os.Symlink(filepath.Join(from, name), filepath.Join(into, name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// removeAfter waits for all that the job started, since any of it may run the file again. p is nil if nothing started.
func (f scriptFile) removeAfter(p *process.Process) {
	for pause := 50 * time.Millisecond; p != nil && p.HasSurvivors(); pause = min(2*pause, time.Minute) {
		time.Sleep(pause)
	}
	f.remove()
}

// remove spares what a job has managed to write into the folder.
func (f scriptFile) remove() {
	folder, name := filepath.Split(string(f))
	_ = os.Chmod(folder, 0o700)
	_ = os.RemoveAll(filepath.Join(folder, "__pycache__")) // Python makes it if it is root
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink || withoutExtension(entry.Name()) == withoutExtension(name) {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
	_ = os.Remove(folder)
}

func withoutExtension(name string) string { return strings.TrimSuffix(name, filepath.Ext(name)) }

// discardScripts removes the files of code that was running when the sandbox stopped.
func discardScripts(temp string) {
	folders, _ := fs.Glob(os.DirFS(temp), stream.ScriptFolderPrefix+"*")
	for _, folder := range folders {
		_ = archive.RemovePath(filepath.Join(temp, folder)) // at worst it stays until a destroy
	}
}
