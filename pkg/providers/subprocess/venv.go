package subprocess

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
)

// hookFolder holds the outer hook of the profile's virtual environment, which is the host's and so is not
// changed. Its bin has a launcher for each program of that environment.
func hookFolder(place host.Place) string { return filepath.Join(place.Run, "python") }

// launcher puts the hook back on PYTHONPATH, which a command may have replaced.
const launcher = `#!/bin/sh
case ":$PYTHONPATH:" in *:%[1]s:*) ;; *) export PYTHONPATH=%[1]s"${PYTHONPATH:+:$PYTHONPATH}" ;; esac
exec %[2]s/"${0##*/}" "$@"
`

func writeVenvHook(venv program.Venv, place host.Place) error {
	if venv.Root == "" {
		return nil
	}
	folder, programs := hookFolder(place), filepath.Join(venv.Root, "bin")
	entries, err := os.ReadDir(programs)
	errs := []error{
		err, os.MkdirAll(filepath.Join(folder, "bin"), 0o700),
		os.WriteFile(filepath.Join(folder, "launch"), fmt.Appendf(nil, launcher, quote(folder), quote(programs)), 0o700),
	}
	for name, content := range venv.OuterHook(place.Home()) {
		errs = append(errs, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	for _, entry := range entries {
		info, err := os.Stat(filepath.Join(programs, entry.Name()))
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && !strings.HasPrefix(entry.Name(), "activate") {
			errs = append(errs, os.Symlink("../launch", filepath.Join(folder, "bin", entry.Name())))
		}
	}
	return errors.Join(errs...)
}

// useVenvHook changes nothing for a sandbox that was started without the hook.
func useVenvHook(site *program.Site, place host.Place) {
	if site.Venv.Root == "" {
		return
	}
	folder := hookFolder(place)
	if _, err := os.Stat(folder); err != nil {
		return
	}
	site.VenvHooks.Outer = folder
	isVenv := func(dir string) bool { return filepath.Clean(dir) == filepath.Join(site.Venv.Root, "bin") }
	if i := slices.IndexFunc(site.Path, isVenv); i >= 0 {
		site.Path = slices.Insert(slices.Clone(site.Path), i, filepath.Join(folder, "bin"))
	}
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
