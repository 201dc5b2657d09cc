package buildcopy

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
)

const (
	// Command is the guest's subcommand that Serve carries out.
	Command = "build"
	// guest is where a sandbox with a writable root has that program.
	guest = "/.sandyard/guest"
)

// notOfTheImage are the paths that a sandbox adds to its root.
var notOfTheImage = []string{".sandyard", "dev", "proc", "sys", "var/lib/sandyard"}

// PackArgv is a job that writes the tar of some of its sandbox's files to stdout.
func PackArgv(patterns []string) []string {
	return append([]string{guest, Command, "pack"}, patterns...)
}

// Argv is a job that applies the tar on its stdin.
func (d Destination) Argv() []string {
	return []string{guest, Command, "apply", d.Path, d.Chown, d.Chmod}
}

// ArchitectureArgv is a job that prints its sandbox's processor, as images name it.
func ArchitectureArgv() []string { return []string{guest, Command, "architecture"} }

// Serve is the guest's end of those jobs. args follow Command.
func Serve(args []string, stdin io.Reader, stdout io.Writer) error {
	switch {
	case len(args) >= 1 && args[0] == "pack":
		out := bufio.NewWriterSize(stdout, 64<<10)
		p := NewPacker(out)
		root := Source{FS: os.DirFS("/"), KeepOwners: true, Hidden: func(name string) (bool, bool) {
			hidden := slices.Contains(notOfTheImage, name)
			return hidden, hidden
		}}
		return cmp.Or(p.Pack(root, args[1:]...), p.Close(), out.Flush())
	case len(args) == 4 && args[0] == "apply":
		return Destination{Path: args[1], Chown: args[2], Chmod: args[3]}.Apply(bufio.NewReaderSize(stdin, 64<<10))
	case len(args) == 1 && args[0] == "architecture":
		_, err := fmt.Fprint(stdout, runtime.GOARCH)
		return err
	}
	return errors.New("this guest does not know that step of a build; upgrade the worker")
}
