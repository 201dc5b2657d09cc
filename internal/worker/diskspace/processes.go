package diskspace

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A processTable is one reading of /proc. It is empty where there is none.
type processTable struct {
	read     time.Time
	children map[int][]int
	groups   map[int]int

	// The processes of each folder that some have as /workspace. Few tables are asked for that.
	byWorkspace func() map[fileID][]int
}

type fileID struct{ device, inode uint64 }

func identify(path string) (id fileID, ok bool) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return fileID{uint64(stat.Dev), stat.Ino}, err == nil //nolint:unconvert // its type differs between systems
}

func readProcesses() *processTable {
	t := &processTable{read: time.Now(), children: map[int][]int{}, groups: map[int]int{}}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// After the name, which may hold anything, come the state, the parent and the group.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 2 {
			parent, _ := strconv.Atoi(string(fields[1]))
			t.children[parent] = append(t.children[parent], pid)
			t.groups[pid], _ = strconv.Atoi(string(fields[2]))
		}
	}
	t.byWorkspace = sync.OnceValue(func() map[fileID][]int {
		all := map[fileID][]int{}
		for pid := range t.groups {
			if id, ok := identify("/proc/" + strconv.Itoa(pid) + "/root" + wire.Workspace); ok {
				all[id] = append(all[id], pid)
			}
		}
		return all
	})
	return t
}

// of returns a sandbox's processes, as far as they can be seen.
func (t *processTable) of(s *Sandbox) []int {
	if s.Guest != nil {
		return t.descendants(s.Guest())
	}
	if id, ok := identify(s.Folders[0]); ok {
		return t.byWorkspace()[id]
	}
	return nil
}

func (t *processTable) descendants(root int) []int {
	if root <= 1 {
		return nil
	}
	found := append([]int{}, t.children[root]...)
	for i := 0; i < len(found) && len(found) <= len(t.groups); i++ { // pids that were reused during the reading could form a loop
		found = append(found, t.children[found[i]]...)
	}
	return found
}

// suspend stops a guest's descendants by their groups, which takes in those forked since the reading.
func (t *processTable) suspend(guest int) {
	for _, pid := range t.descendants(guest) {
		if group := t.groups[pid]; group > 1 && group != t.groups[guest] {
			_ = unix.Kill(-group, unix.SIGSTOP) // it may have ended
		}
	}
}

// A processCache lets many sandboxes share one reading.
type processCache struct {
	mu     sync.Mutex
	latest *processTable
}

// since returns a table that was read no earlier than t.
func (c *processCache) since(t time.Time) *processTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil || c.latest.read.Before(t) {
		c.latest = readProcesses()
	}
	return c.latest
}
