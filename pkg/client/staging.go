package client

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
)

const (
	stagingPrefix = ".sandyard-get-"
	// stagingLock names the file in a staging folder that its download keeps locked. The lock ends with the process.
	stagingLock = "lock"
	// unlockedStagingAge is when a staging folder without that file counts as abandoned. No request waits so long.
	unlockedStagingAge = 24 * time.Hour
)

func newStagingName() string { return stagingPrefix + rand.Text() }

func isStagingName(name string) bool {
	random, found := strings.CutPrefix(name, stagingPrefix)
	return found && len(random) == len(rand.Text())
}

func tryLock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// lockStaging marks a staging folder as in use until the file is closed, or returns nil if it cannot.
// The file gets its name once it is locked, so that no other download finds it free.
func lockStaging(root *os.Root, staging string) *os.File {
	name := filepath.Join(staging, stagingLock)
	file, err := root.Create(name + ".new")
	if err == nil && tryLock(file) && root.Rename(name+".new", name) == nil {
		return file
	}
	file.Close()
	return nil
}

// removeAbandonedStaging removes what killed downloads have left in a folder, as far as it can.
func removeAbandonedStaging(root *os.Root) {
	folder, err := root.Open(".")
	if err != nil {
		return
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	for _, name := range names {
		if isStagingName(name) && isAbandoned(root, name) {
			_ = archive.RemoveAll(root, name)
		}
	}
}

func isAbandoned(root *os.Root, staging string) bool {
	info, err := root.Lstat(staging)
	if err != nil || !info.IsDir() {
		return false
	}
	lock, err := root.OpenFile(filepath.Join(staging, stagingLock), os.O_RDWR, 0)
	if err != nil {
		return os.IsNotExist(err) && time.Since(info.ModTime()) > unlockedStagingAge
	}
	defer lock.Close()
	return tryLock(lock)
}
