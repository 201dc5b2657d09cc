package testtree

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// DescribeScript returns commands for sh and GNU tools that print the current folder's content as lines of ASCII.
// Times are equal only in a tree that was copied, and not in one that had the same edits.
func DescribeScript(times bool) string {
	format := `%p %y %m %l`
	if times {
		format += ` %T@`
	}
	return `export LC_ALL=C; { find . -mindepth 1 -printf '` + format + `\0'; find . ! -type d -printf '%p has %n names\0'; ` +
		`find . -type f -exec sha256sum -z {} +; } | sort -z | tr '\n\0' '?\n' | cat -v`
}

// A T is a testing.T or a rapid.T.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Describe returns a line for each name beneath a folder, with all that a snapshot keeps of it.
func Describe(t T, folder string) string {
	t.Helper()
	var lines strings.Builder
	firstNames := map[uint64]string{}
	if err := describe(&lines, folder, ".", firstNames); err != nil {
		t.Fatalf("describe %s: %v", folder, err)
	}
	return lines.String()
}

func describe(lines *strings.Builder, top, folder string, firstNames map[uint64]string) error {
	entries, err := os.ReadDir(filepath.Join(top, folder))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		full := filepath.Join(top, name)
		info, err := os.Lstat(full)
		if err != nil {
			return err
		}
		status := info.Sys().(*syscall.Stat_t)
		fmt.Fprintf(lines, "%q %v %d:%d %d%s", name, info.Mode(), status.Uid, status.Gid, info.ModTime().UnixNano(), xattrs(full))
		if first, seen := firstNames[status.Ino]; seen && status.Nlink > 1 && !info.IsDir() {
			fmt.Fprintf(lines, " is %q", first)
		} else {
			firstNames[status.Ino] = name
		}
		var content []byte
		var target string
		switch info.Mode().Type() {
		case 0:
			content, err = os.ReadFile(full)
			fmt.Fprintf(lines, " %d bytes %.6x\n", len(content), sha256.Sum256(content))
		case fs.ModeSymlink:
			target, err = os.Readlink(full)
			fmt.Fprintf(lines, " -> %q\n", target)
		case fs.ModeDir:
			lines.WriteString("\n")
			err = describe(lines, top, name, firstNames)
		default:
			lines.WriteString("\n")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func xattrs(file string) (text string) {
	buffer := make([]byte, 4096)
	n, _ := unix.Llistxattr(file, buffer) // a file system may have none
	for _, name := range slices.Sorted(strings.SplitSeq(string(buffer[:max(n, 0)]), "\x00")) {
		if strings.HasPrefix(name, "user.") || name == "security.capability" {
			n, _ := unix.Lgetxattr(file, name, buffer)
			text += fmt.Sprintf(" %s=%q", name, buffer[:max(n, 0)])
		}
	}
	return text
}

// RequireSame fails with the lines that only one of two descriptions has.
func RequireSame(t T, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	only := func(in, other string) string {
		others := strings.Split(other, "\n")
		return strings.Join(slices.DeleteFunc(strings.Split(in, "\n"), func(line string) bool { return slices.Contains(others, line) }), "\n")
	}
	t.Fatalf("the trees differ\ngot:\n%s\nwant:\n%s", only(got, want), only(want, got))
}
