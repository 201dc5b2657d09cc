// Package statedir finds Sandyard's files on this machine, and locks and
// writes them safely.
package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// The environment variables that name the state directory and the configuration.
const (
	HomeVariable   = "SANDYARD_HOME"
	ConfigVariable = "SANDYARD_CONFIG"
)

// Setting returns given, or if that is empty a variable. A variable that is set
// and empty is an error: it is usually "$UNSET", and its default is another fleet or another policy.
func Setting(given, variable string) (string, error) {
	if given != "" {
		return given, nil
	}
	value, set := os.LookupEnv(variable)
	if set && value == "" {
		return "", fmt.Errorf("%s is set but empty; give it a path, or unset it for the default", variable)
	}
	return value, nil
}

// Home returns the absolute path of the state directory: dir if that is given,
// else the one that the environment names. It makes it, private to this user.
func Home(dir string) (string, error) {
	dir, err := Setting(dir, HomeVariable)
	if err != nil {
		return "", err
	}
	if dir == "" {
		base, err := xdg("XDG_STATE_HOME", ".local/state")
		if err != nil {
			return "", fmt.Errorf("find the state directory: %w; set %s", err, HomeVariable)
		}
		dir = filepath.Join(base, "sandyard")
	}
	dir, err = filepath.Abs(dir)
	if err == nil {
		err = makePrivate(dir)
	}
	if err != nil {
		return "", fmt.Errorf("state directory: %w", err)
	}
	return dir, nil
}

func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() || info.Mode()&fs.ModeSticky != 0 {
		return fmt.Errorf("%s belongs to another user or is shared; set %s to a folder of your own", dir, HomeVariable)
	}
	if info.Mode().Perm() != 0o700 {
		return os.Chmod(dir, 0o700)
	}
	return nil
}

// DefaultConfig returns where the configuration is looked for when none is named.
func DefaultConfig() (string, error) {
	base, err := xdg("XDG_CONFIG_HOME", ".config")
	return filepath.Join(base, "sandyard", "config.yaml"), err
}

// Config returns the absolute path of the configuration: path if that is given,
// else the one that the environment names, else the default if it exists, else
// "" for the built-in one. It never looks in the current directory, where an
// agent may write.
func Config(path string) (string, error) {
	path, err := Setting(path, ConfigVariable)
	if err != nil {
		return "", err
	}
	if path != "" {
		return filepath.Abs(path)
	}
	path, homeless := DefaultConfig()
	if _, err := os.Lstat(path); homeless != nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	return path, nil
}

// xdg ignores a relative value, as the XDG specification says to.
func xdg(variable, fallback string) (string, error) {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if err == nil && !filepath.IsAbs(home) {
		err = errors.New("$HOME is not an absolute path")
	}
	return filepath.Join(home, fallback), err
}

// Program finds another of Sandyard's programs: beside this one, or else on PATH.
func Program(name string) (string, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	beside := filepath.Join(filepath.Dir(self), name)
	if err == nil {
		if _, err := exec.LookPath(beside); err == nil {
			return beside, nil
		}
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	if err != nil {
		return "", fmt.Errorf("the program %q is not on PATH, and this program cannot find its own folder: %w", name, err)
	}
	return "", fmt.Errorf("the program %q is neither at %s nor on PATH; `make build` puts all of Sandyard's programs in one folder", name, beside)
}
