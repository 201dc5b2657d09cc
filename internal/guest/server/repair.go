package server

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// runRepairable keeps a marker in the home until a program has exited by
// itself. Finding it there, it takes the last try to have been cut short.
// Without a home to keep it in, the program runs as it is.
func (j *job) runRepairable(options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	repair := spec.Program.Repair
	home, err := os.OpenRoot(repair.Home)
	if err != nil {
		return j.runProgram(options, spec, stderr)
	}
	defer home.Close()

	try := *spec
	repairing := errors.Is(errors.Join(home.MkdirAll(path.Dir(repair.Marker), 0o755), home.Mkdir(repair.Marker, 0o755)), fs.ErrExist)
	if repairing {
		try.Program.Argv = repair.Argv
		clearDebris(home, repair)
	}
	exit := j.runProgram(options, &try, stderr)
	started := exit.Nanos > 0
	if started && exitedByItself(exit) || !started && !repairing {
		_ = home.Remove(repair.Marker) // at worst the next try does more than it must
	}
	return exit
}

// exitedByItself tells a signal's code from the higher ones with which npm reports an errno.
func exitedByItself(exit stream.Exit) bool {
	const signalled, lastSignal = 128, 64
	return exit.Status == wire.StatusCompleted && (exit.Code <= signalled || exit.Code > signalled+lastSignal)
}

// clearDebris reports nothing: the installer will say if something is in its way.
func clearDebris(home *os.Root, repair *stream.Repair) {
	for _, name := range matches(home, repair.Debris) {
		_ = archive.RemoveAll(home, name)
	}
	for _, name := range matches(home, repair.Links) {
		if info, err := home.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			_ = home.Remove(name)
		}
	}
}

func matches(home *os.Root, globs []string) (names []string) {
	for _, glob := range globs {
		found, _ := fs.Glob(home.FS(), glob)
		names = append(names, found...)
	}
	return names
}
