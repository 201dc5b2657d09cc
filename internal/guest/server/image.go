package server

import (
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
)

// An Image is what a sandbox's image says of its jobs.
type Image struct {
	Env []string
	// Dir is its working directory, if it has one.
	Dir string
	// User is who jobs run as, as the image spells that. It is set only if the root is writable, and is then never empty.
	User string
}

func (o *Options) writableRoot() bool { return o.Image != nil && o.Image.User != "" }

// startDir is where a job starts, and what its relative paths start from.
func (o *Options) startDir() string {
	if o.Image != nil && o.Image.Dir != "" {
		if dir := filepath.Join("/", o.Image.Dir); isFolder(dir + "/.") { // which a folder that is closed to the guest is not
			return dir
		}
	}
	return o.Workspace
}

// stateDir holds logs, and what the guest knows of contexts. It outlasts a stop.
// Where jobs have several users it is root's, so that none reads another's output.
func (o *Options) stateDir(home string) string {
	if o.writableRoot() {
		return "/var/lib/sandyard"
	}
	return filepath.Join(home, ".sandyard")
}

// prepareRoot gives a writable root what its jobs expect. It reports nothing: a job that misses any of it will say so.
func (o *Options) prepareRoot() {
	o.writeFile(confine.GitConfigPath, confine.GitConfig, 0o644, false)
	// So that it gets the usual mode, and not that of the logs.
	if dir, err := o.makeFolder(filepath.Dir(o.stateDir("")), 0o755); err == nil {
		dir.close()
	}
	user, err := o.lookUp("")
	if err != nil {
		return
	}
	if isEmpty(o.Workspace) {
		_ = user.own(o.Workspace)
	}
	if path := filepath.Join("/", o.Image.Dir); !isFolder(path) {
		if dir, err := o.makeFolder(path, 0o755); err == nil {
			_ = user.own(dir.path)
			dir.close()
		}
	}
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isEmpty(path string) bool {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return err == io.EOF //nolint:errorlint // it is returned as it is
}
