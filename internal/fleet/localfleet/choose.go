package localfleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
)

// othersFolder holds the fleets of a state directory after its first, each laid out like a state directory.
const othersFolder = "fleets"

// StateDirectory returns the one that the fleet is in, which is Home for its first fleet.
func (f Fleet) StateDirectory() string {
	parent := filepath.Dir(f.Home)
	if first := (Fleet{Home: filepath.Dir(parent)}); filepath.Base(parent) == othersFolder && first.LastStatus().hasRun() {
		return first.Home
	}
	return f.Home
}

// A Choice is a fleet, and the path of the configuration that it is to serve.
type Choice struct {
	Fleet
	Config string
}

// A member is one of a state directory's fleets, with what it last announced. That names the file that it belongs to.
type member struct {
	Fleet
	last Status
}

type members []member

func membersOf(stateDirectory string) (members, error) {
	entries, err := os.ReadDir(filepath.Join(stateDirectory, othersFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := members{{Fleet: Fleet{Home: stateDirectory}}}
	for _, entry := range entries {
		if entry.IsDir() {
			all = append(all, member{Fleet: Fleet{Home: filepath.Join(stateDirectory, othersFolder, entry.Name())}})
		}
	}
	for i := range all {
		all[i].last = all[i].LastStatus()
	}
	return all, nil
}

// A wish is the configuration that a program asks for.
type wish struct {
	path string // empty for the built-in one
	// named says that the program gave the path, and did not leave it to the usual search.
	named bool
	// usual is where that search looks.
	usual string
}

func wishFor(config string) (wish, error) {
	path, err := statedir.Config(config)
	usual, _ := statedir.DefaultConfig() // a user with no home has none
	return wish{path: path, named: config != "" || os.Getenv(statedir.ConfigVariable) != "", usual: usual}, err
}

// choose finds the fleet for a program. One that names no file gets the one that a person runs in the foreground, if there is one.
func (all members) choose(w wish) (Choice, error) {
	own := all.fleetOf(w)
	if w.named {
		return own, nil
	}
	var pinned []Choice
	for _, m := range all {
		if !m.last.Pinned {
			continue
		}
		if _, status := m.Running(); status != nil && status.Pinned {
			pinned = append(pinned, Choice{m.Fleet, status.Config.Path})
		}
	}
	switch {
	case len(pinned) == 0, slices.Contains(pinned, own):
		return own, nil
	case len(pinned) == 1:
		return pinned[0], nil
	}
	return Choice{}, fmt.Errorf("`worker dev` runs with both %s and %s; set %s to the one that you mean", pinned[0].Config, pinned[1].Config, statedir.ConfigVariable)
}

// fleetOf finds the fleet that belongs to a file, or else one that is free. The rules are in the order of their strength.
func (all members) fleetOf(w wish) Choice {
	find := func(rule func(Status) bool) *member {
		for i, m := range all {
			if m.last.hasRun() && rule(m.last) {
				return &all[i]
			}
		}
		return nil
	}
	if m := find(func(s Status) bool { return s.Config.Path == w.path }); m != nil {
		return Choice{m.Fleet, w.path}
	}
	// A file with two names is served under its real one, since a link may later lead elsewhere.
	if m := find(func(s Status) bool { return sameFile(s.Config.Path, w.path) }); m != nil {
		resolved, _ := filepath.EvalSymlinks(m.last.Config.Path)
		return Choice{m.Fleet, cmp.Or(resolved, w.path)}
	}

	id, digest := fileID(w.path), SourceOf(w.path).Digest
	for _, rule := range []func(Status) bool{
		// The file has been moved, or copied and then removed.
		func(s Status) bool { return s.lostItsFile() && id != "" && s.Origin != nil && s.Origin.FileID == id },
		func(s Status) bool { return s.lostItsFile() && digest != "" && s.Config.Digest == digest },
		// To make or to remove the usual file is to edit the built-in configuration.
		func(s Status) bool {
			return s.Config.Path == "" && w.path == cmp.Or(s.Origin, &Origin{Usual: w.usual}).Usual
		},
		func(s Status) bool { return w.path == "" && s.Config.Path == w.usual },
		// With no origin it has served any file, and the last is gone.
		func(s Status) bool { return s.Origin == nil && s.lostItsFile() },
	} {
		if m := find(rule); m != nil {
			return Choice{m.Fleet, w.path}
		}
	}
	return Choice{all.free(), w.path}
}

// free returns a fleet that has never run.
func (all members) free() Fleet {
	for _, m := range all {
		if !m.last.hasRun() {
			return m.Fleet
		}
	}
	for n := 2; ; n++ {
		f := Fleet{Home: filepath.Join(all[0].Home, othersFolder, strconv.Itoa(n))}
		if !slices.ContainsFunc(all, func(m member) bool { return m.Fleet == f }) {
			return f
		}
	}
}

// settled reports whether none is starting or stopping. One that is starting has yet to say whose it is.
func (all members) settled() bool {
	return !slices.ContainsFunc(all, func(m member) bool {
		pid, status := m.Running()
		return pid != 0 && (status == nil || status.PID != m.last.PID)
	})
}

// configurations names those that have a fleet, for a person.
func (all members) configurations() string {
	const most = 5
	var names []string
	for _, m := range all {
		if m.last.hasRun() {
			names = append(names, describe(m.last.Config.Path))
		}
	}
	if len(names) > most {
		names = append(names[:most], "others")
	}
	return strings.Join(names, " or ")
}

func describe(config string) string { return cmp.Or(config, "the built-in configuration") }

func (s Status) hasRun() bool { return s.Address != "" }

func (s Status) lostItsFile() bool {
	_, err := os.Stat(s.Config.Path)
	return s.Config.Path != "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR))
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// CheckConfig refuses a file that is plainly not the fleet's own. The fleet
// asks it, since a program of an earlier release takes any fleet for its own.
func (f Fleet) CheckConfig(path string) error {
	s := f.LastStatus()
	if s.Origin == nil || s.Config.Path == path || s.lostItsFile() || sameFile(s.Config.Path, path) || s.Config.Path == "" && path == s.Origin.Usual {
		return nil
	}
	return fmt.Errorf("it belongs to %s, and not to %s; restart the program that asks, with this release's build", describe(s.Config.Path), describe(path))
}

// Claim makes this process the fleet of a configuration, as Own does. It takes "" for the usual search.
func Claim(ctx context.Context, stateDirectory, config string) (choice Choice, release func(), err error) {
	w, err := wishFor(config)
	if err != nil {
		return choice, nil, err
	}
	err = whenSettled(ctx, stateDirectory, func(_ context.Context, all members) (done bool, err error) {
		if choice, err = all.choose(w); err == nil {
			release, err = choice.Own()
		}
		return true, err
	})
	return choice, release, err
}
