// Package testtree makes random edits to a folder, and describes folders so that they can be compared.
// It does both either directly, or by a shell script that can run in a sandbox.
package testtree

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// An Edit is one change to a folder. It may fail, as when its path is missing, and then does so in every copy.
type Edit struct {
	Verb        string
	Path, Other string
	Text        string
	Mode        uint32
	Time        time.Time
}

// Edits are made in order.
type Edits []Edit

// Few names make edits meet. The odd ones are those that a layer or a shell might take for something else.
var (
	folderNames = []string{"a", "b", ".wh.a"}
	oddNames    = []string{"f", ".wh..wh..opq", ".wh.", ".wh~a", "caf\xe9 \n'*", strings.Repeat("n", 255)}
	verbs       = []string{"write", "write", "write", "append", "folder", "remove", "remove", "move", "move", "link", "symlink", "fifo", "chmod", "touch", "hole"}
)

// Draw returns up to n edits. Those for an empty folder make a random tree. The owner keeps access to everything.
func Draw(t *rapid.T, n int) Edits {
	var used []string
	somePath := rapid.Custom(func(t *rapid.T) string {
		folders := rapid.SliceOfN(rapid.SampledFrom(folderNames), 0, 2).Draw(t, "folders")
		last := rapid.OneOf(rapid.SampledFrom(folderNames), rapid.SampledFrom(oddNames)).Draw(t, "name")
		return path.Join(append(folders, last)...)
	})
	edits := make(Edits, rapid.IntRange(n/2, n).Draw(t, "edits"))
	for i := range edits {
		e := Edit{Verb: rapid.SampledFrom(verbs).Draw(t, "verb"), Path: somePath.Draw(t, "path")}
		if len(used) > 0 && rapid.Bool().Draw(t, "again") {
			e.Path = rapid.SampledFrom(used).Draw(t, "used")
		}
		switch e.Verb {
		case "write", "append":
			e.Text = rapid.StringMatching(`[a-z]{0,3}`).Draw(t, "text")
		case "move", "link":
			e.Other = somePath.Draw(t, "other")
		case "symlink":
			e.Text = rapid.SampledFrom([]string{"nowhere", "/nowhere/at/all", "../nowhere", ".wh.nowhere"}).Draw(t, "target")
		case "chmod":
			e.Mode = 0o700 | rapid.Uint32Range(0, 0o77).Draw(t, "mode")
		case "touch":
			e.Time = time.Unix(rapid.Int64Range(0, 1<<31-1).Draw(t, "seconds"), rapid.Int64Range(0, 999_999_999).Draw(t, "nanoseconds"))
		}
		edits[i], used = e, append(used, e.Path)
	}
	return edits
}

const holeBytes = 20_000

// Apply makes the edits in a folder.
func (edits Edits) Apply(folder string) {
	for _, e := range edits {
		_ = e.apply(filepath.Join(folder, e.Path), filepath.Join(folder, e.Other))
	}
}

func (e Edit) apply(name, other string) error {
	info, err := os.Lstat(name)
	exists := err == nil
	isFile := exists && info.Mode().IsRegular()
	// os.RemoveAll of a missing name opens its parent, and would wait if that is a FIFO.
	if exists && (slices.Contains([]string{"remove", "folder", "symlink", "fifo"}, e.Verb) || !isFile && slices.Contains([]string{"write", "append", "hole"}, e.Verb)) {
		_ = os.RemoveAll(name)
	}
	switch e.Verb {
	case "remove":
		return nil
	case "move":
		return unix.Rename(name, other)
	case "link":
		return unix.Linkat(unix.AT_FDCWD, name, unix.AT_FDCWD, other, 0)
	case "chmod":
		return unix.Chmod(name, e.Mode)
	case "touch":
		at := unix.NsecToTimespec(e.Time.UnixNano())
		return unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch e.Verb {
	case "folder":
		return os.Mkdir(name, 0o755)
	case "symlink":
		return os.Symlink(e.Text, name)
	case "fifo":
		return unix.Mkfifo(name, 0o644)
	case "write":
		return os.WriteFile(name, []byte(e.Text), 0o644)
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if e.Verb == "hole" {
		return f.Truncate(holeBytes)
	}
	_, err = f.WriteString(e.Text)
	return err
}

// Script returns ASCII commands for sh and GNU coreutils that make such edits in the current folder, and exit with 0.
// For a copy to compare with, run the same script on it: mv can do more than Apply.
func (edits Edits) Script() string {
	script := "umask 022\n{\n:\n"
	for _, e := range edits {
		const fresh, file = `rm -rf "$p"; mkdir -p "${p%/*}" && `, `[ -f "$p" ] || rm -rf "$p"; mkdir -p "${p%/*}" && `
		command := map[string]string{
			"remove":  `rm -rf "$p"`,
			"move":    `mv -fT "$p" "$o"`,
			"link":    `ln -PT "$p" "$o"`,
			"chmod":   fmt.Sprintf(`chmod %o "$p"`, e.Mode),
			"touch":   fmt.Sprintf(`touch -chd @%d.%09d "$p"`, e.Time.Unix(), e.Time.Nanosecond()),
			"folder":  fresh + `mkdir "$p"`,
			"symlink": fresh + `ln -s '` + e.Text + `' "$p"`,
			"fifo":    fresh + `mkfifo -m 644 "$p"`,
			"write":   file + `printf '` + e.Text + `' >"$p"`,
			"append":  file + `printf '` + e.Text + `' >>"$p"`,
			"hole":    file + fmt.Sprintf(`truncate -s %d "$p"`, holeBytes),
		}[e.Verb]
		script += fmt.Sprintf("p=%s o=%s; %s\n", quote(e.Path), quote(e.Other), command)
	}
	return script + "} 2>/dev/null\ntrue\n"
}

func quote(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b < '.' || b > '~' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	if !strings.Contains(escaped.String(), `\`) {
		return "./" + name
	}
	return `$(printf './` + escaped.String() + `')`
}
