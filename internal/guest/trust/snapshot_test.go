package trust

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
)

func TestCheckFolders_KeepsMountsOffTheSandboxsOwn(t *testing.T) {
	t.Parallel()
	for folder, want := range map[string]bool{
		"/etc/ssl": true, "/opt/jdk/lib/security": true, "/tmpfiles": true, "/home/other/certs": true,
		"": false, "/": false, "etc/ssl": false, "/etc": false, "/etc/ssl/": false, "/opt/../tmp": false, "/home": false,
		"/.sandyard": false, "/workspace/certs": false, "/proc/self": false, "/dev/shm": false,
	} {
		if err := CheckFolders([]string{folder}); (err == nil) != want {
			t.Errorf("CheckFolders(%q) = %v, want it allowed: %v", folder, err, want)
		}
	}
	if CheckFolders(slices.Repeat([]string{"/etc/ssl"}, maxFolders+1)) == nil {
		t.Error("more folders than the limit were allowed")
	}
}

func TestSnapshot_RestoresAFolderWithItsFilesWritable(t *testing.T) {
	t.Parallel()
	folder, s := t.TempDir(), new(Snapshot)
	store, link := filepath.Join(folder, "java", "cacerts"), filepath.Join(folder, "link")
	err := errors.Join(os.Mkdir(filepath.Dir(store), 0o755), os.WriteFile(store, []byte("roots"), 0o444), os.Symlink("java/cacerts", link))
	if err != nil || !s.readFolder(folder) {
		t.Fatalf("the folder was not read (%v)", err)
	}
	if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o555), s.Restore()); err != nil {
		t.Fatal(err)
	}
	target, _ := os.Readlink(link)
	content, _ := os.ReadFile(link)
	if info, err := os.Stat(store); err != nil || info.Mode()&0o200 == 0 || target != "java/cacerts" || string(content) != "roots" {
		t.Errorf("the link leads to %q, which holds %q (%v); want the store, writable", target, content, err)
	}
}

func TestSnapshot_LeavesOutAFolderThatItCannotHoldWhole(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]func(path string) error{
		"too large": func(path string) error {
			return errors.Join(os.WriteFile(path, nil, 0o644), os.Truncate(path, MaxSnapshotBytes+1))
		},
		"a FIFO": func(path string) error { return syscall.Mkfifo(path, 0o644) },
		"too many files": func(path string) (err error) {
			for n := range maxSnapshotFiles {
				err = errors.Join(err, os.Symlink("other", path+strconv.Itoa(n)))
			}
			return err
		},
	} {
		folder, s := t.TempDir(), new(Snapshot)
		if err := fill(filepath.Join(folder, "file")); err != nil {
			t.Fatal(err)
		}
		if s.readFolder(folder) || len(s.Folders)+len(s.Files) > 0 {
			t.Errorf("%s: the snapshot has %d folders and %d files, want none", name, len(s.Folders), len(s.Files))
		}
	}
}
