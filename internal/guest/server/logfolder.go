package server

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// Of the ended jobs whose output fits in their results, maxSmallLogs keep their logs. Of the others, maxLargeLogs do.
	maxSmallLogs, maxLargeLogs = 32, 1024
	// Logs leave diskReserve bytes of their disk free, or a fifth of a small one.
	diskReserve = 2 << 30
)

var logEndings = [...]string{".out", ".err"}

// A logFolder holds the logs of a sandbox's jobs, and removes the oldest to stay within its bounds.
type logFolder struct {
	options *Options
	dir     string
	// room is how many bytes the logs of ended jobs, and the one that asks for more, may take up.
	room    int64
	running func(name string) bool
}

func (s *Server) logFolder(program *stream.Program) logFolder {
	return logFolder{
		options: &s.options, dir: filepath.Join(s.options.stateDir(program.Home), "logs"), room: cmp.Or(program.LogRoom, wire.MaxKeptSandboxBytes),
		running: func(name string) bool {
			j := s.named(name)
			return j != nil && !closed(j.ended)
		},
	}
}

func (f logFolder) open(name string, i, flags int) (*os.File, error) {
	return f.options.openFile(filepath.Join(f.dir, name+logEndings[i]), flags)
}

func (f logFolder) remove(name string) {
	dir, err := f.options.openFolder(f.dir)
	if err != nil {
		return
	}
	defer dir.close()
	for _, ending := range logEndings {
		_ = os.Remove(dir.join(name + ending)) // it need not be there
	}
}

// A storedLog describes the files of one job.
type storedLog struct {
	name    string
	size    int64
	large   bool
	written time.Time
}

// ended lists the logs of the jobs that have ended, the oldest first.
func (f logFolder) ended() (logs []storedLog) {
	dir, err := f.options.openFolder(f.dir)
	if err != nil {
		return nil
	}
	defer dir.close()
	entries, _ := os.ReadDir(dir.path) // sorted, so that a job's files are side by side
	for _, entry := range entries {
		ending := filepath.Ext(entry.Name())
		name := strings.TrimSuffix(entry.Name(), ending)
		info, err := entry.Info()
		if err != nil || !slices.Contains(logEndings[:], ending) || f.running(name) {
			continue
		}
		if len(logs) == 0 || logs[len(logs)-1].name != name {
			logs = append(logs, storedLog{name: name})
		}
		log := &logs[len(logs)-1]
		log.size += min(info.Size(), logHeader+logBytes)
		log.large = log.large || info.Size() > logHeader+wire.MaxOutputBytes
		if info.ModTime().After(log.written) {
			log.written = info.ModTime()
		}
	}
	slices.SortFunc(logs, func(a, b storedLog) int { return a.written.Compare(b.written) })
	return logs
}

// prepare makes the folder, and bounds the number of its logs.
func (f logFolder) prepare() {
	dir, _ := f.options.makeFolder(f.dir, 0o700) // if it fails, so does the log
	dir.close()
	places := map[bool]int{false: maxSmallLogs, true: maxLargeLogs}
	for _, log := range slices.Backward(f.ended()) {
		if places[log.large]--; places[log.large] < 0 {
			f.remove(log.name)
		}
	}
}

// makeRoom reports whether a running job's log of this size may grow by a step, and removes as many
// of the ended jobs' logs as that takes. One that is exempt is stopped only by the disk's free space.
func (f logFolder) makeRoom(size, step int64, exempt bool) bool {
	logs := f.ended()
	var removable int64
	for _, log := range logs {
		removable += log.size
	}
	if exempt {
		size = min(size, f.room)
	}
	if size > f.room {
		return false
	}
	excess := max(removable+min(size+step, f.room)-f.room, step-f.spare())
	if excess > removable {
		return false
	}
	for ; excess > 0; logs = logs[1:] {
		f.remove(logs[0].name)
		excess -= logs[0].size
	}
	return true
}

// spare returns how many bytes the disk has free beyond its reserve.
func (f logFolder) spare() int64 {
	var disk unix.Statfs_t
	if unix.Statfs(f.dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt32 // a full disk then shows as a failed write
	}
	block := uint64(disk.Bsize)
	return int64(min(disk.Bavail*block, 1<<53)) - int64(min(diskReserve, disk.Blocks*block/5))
}
