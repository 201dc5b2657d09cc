package server

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/sandyard-project/sandyard/internal/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// runRepairable keeps a marker in the home for as long as a program has not
// succeeded. Finding it there, it takes the last try to have been cut short.
// Without a home to keep it in, the program runs as it is.
func (j *job) runRepairable(options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	repair := spec.Program.Repair
	home, err := os.OpenRoot(repair.Home)
	if err != nil {
		return j.runProgram(options, spec, stderr)
	}
	defer home.Close()

	try := *spec
	if err := errors.Join(home.MkdirAll(path.Dir(repair.Marker), 0o755), home.Mkdir(repair.Marker, 0o755)); errors.Is(err, fs.ErrExist) {
		try.Program.Argv = repair.Argv
		for _, pattern := range repair.Debris {
			debris, _ := fs.Glob(home.FS(), pattern)
			for _, name := range debris {
				_ = archive.RemoveAll(home, name) // the installer will say if it is in the way
			}
		}
	}
	exit := j.runProgram(options, &try, stderr)
	if exit.Status == wire.StatusCompleted && exit.Code == 0 {
		_ = home.Remove(repair.Marker) // at worst the next try does more than it must
	}
	return exit
}
