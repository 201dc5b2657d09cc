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
	var home *os.Root
	var repairing bool
	err := j.user.do(func() error {
		dir, err := options.openFolder(repair.Home)
		if err != nil {
			return err
		}
		defer dir.close()
		if home, err = os.OpenRoot(dir.path); err != nil {
			return err
		}
		repairing = errors.Is(errors.Join(home.MkdirAll(path.Dir(repair.Marker), 0o755), home.Mkdir(repair.Marker, 0o755)), fs.ErrExist)
		if repairing {
			clearDebris(home, repair)
		}
		return nil
	})
	if err != nil {
		return j.runProgram(options, spec, stderr)
	}
	defer home.Close()

	try := *spec
	if repairing {
		try.Program.Argv = repair.Argv
	}
	exit := j.runProgram(options, &try, stderr)
	started := exit.Nanos > 0
	if started && exitedByItself(exit) || !started && !repairing {
		_ = j.user.do(func() error { return home.Remove(repair.Marker) }) // at worst the next try does more than it must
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
