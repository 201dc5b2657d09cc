package memory

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A usage is one reading of the memory that the kernel cannot take back. Cached files do not count.
type usage struct {
	processes []process
	// memfds holds the bytes of each memory file that is open, by its inode.
	memfds map[uint64]int64
	// unowned is in /dev/shm, System V segments and memfds.
	unowned int64
}

type process struct {
	pid, parent int
	// dir is the folder in /proc of one of its live threads.
	dir string
	// private may be shared with a parent or a child until one of them writes to it.
	private, shared, pageTables, memfds int64
}

func (p process) size() int64 { return p.private + p.pageTables + max(p.shared, p.memfds) }

func measure() usage {
	u := usage{memfds: map[uint64]int64{}, unowned: scratchBytes() + segmentBytes()}
	for _, name := range namesIn("/proc") {
		pid, _ := strconv.Atoi(name)
		if pid <= 1 {
			continue
		}
		if p, alive := readProcess(pid); alive {
			p.memfds = u.addMemfds(p.dir)
			u.processes = append(u.processes, p)
		}
	}
	return u
}

func readProcess(pid int) (p process, alive bool) {
	dir := procDir(pid)
	status := read(dir + "/status")
	if field(status, "VmSize") == 0 { // its first thread has ended, and others may not have
		for _, thread := range namesIn(dir + "/task") {
			dir = procDir(pid) + "/task/" + thread
			if status = read(dir + "/status"); field(status, "VmSize") > 0 {
				break
			}
		}
	}
	return process{
		pid: pid, parent: int(field(status, "PPid")), dir: dir,
		private: (field(status, "RssAnon") + field(status, "VmSwap")) << 10,
		shared:  field(status, "RssShmem") << 10, pageTables: field(status, "VmPTE") << 10,
	}, field(status, "VmSize") > 0
}

// addMemfds returns the bytes of those that one process holds.
func (u *usage) addMemfds(dir string) (held int64) {
	for _, fd := range namesIn(dir + "/fd") {
		path := dir + "/fd/" + fd
		target, _ := os.Readlink(path)
		var stat unix.Stat_t
		if !strings.HasPrefix(target, "/memfd:") || unix.Stat(path, &stat) != nil {
			continue
		}
		bytes := stat.Blocks * 512
		held += bytes
		u.unowned += bytes - u.memfds[stat.Ino]
		u.memfds[stat.Ino] = bytes
	}
	return held
}

// atMost counts each page once for every process that has it.
func (u usage) atMost() int64 {
	total := u.unowned
	for _, p := range u.processes {
		total += p.private + p.shared + p.pageTables
	}
	return total
}

// atLeast counts only the largest process.
func (u usage) atLeast() (total int64) {
	total = u.unowned
	for _, p := range u.processes {
		total = max(total, p.private+p.pageTables+u.unowned)
	}
	return total
}

// exact counts each page once. It has the kernel walk the page tables, which is slow.
func (u usage) exact() int64 {
	total := u.unowned
	for _, listed := range u.processes {
		if listed.borrowsParentsMemory() {
			continue
		}
		p, alive := readProcess(listed.pid)
		if !alive {
			continue
		}
		rollup, err := os.ReadFile(p.dir + "/smaps_rollup")
		if os.IsPermission(err) { // it refuses to be traced
			total += p.size()
			continue
		}
		total += p.pageTables + (field(string(rollup), "Pss_Anon")+field(string(rollup), "SwapPss"))<<10
		if p.shared > 0 {
			total += u.namelessShare(p)
		}
	}
	return total
}

// namelessShare returns a process's share of the shared memory that only mappings hold.
func (u usage) namelessShare(p process) (total int64) {
	const inodeColumn, nameColumn = 4, 5
	counts := false
	for line := range strings.Lines(read(p.dir + "/smaps")) {
		switch columns := strings.Fields(line); {
		case len(columns) < 2:
		case columns[0] == "Pss:" && counts:
			kibibytes, _ := strconv.ParseInt(columns[1], 10, 64)
			total += kibibytes << 10
		case strings.HasSuffix(columns[0], ":"):
		case len(columns) <= nameColumn || !strings.HasSuffix(columns[1], "s"):
			counts = false
		default:
			inode, _ := strconv.ParseUint(columns[inodeColumn], 10, 64)
			_, open := u.memfds[inode]
			name := columns[nameColumn]
			counts = name == "/dev/zero" || strings.HasPrefix(name, "[anon_shmem:") || strings.HasPrefix(name, "/memfd:") && !open
		}
	}
	return total
}

// borrowsParentsMemory recognises the child of a vfork. Until it starts its
// program, it shows all of its parent's memory as its own, and the parent waits.
func (p process) borrowsParentsMemory() bool {
	parent := procDir(p.parent)
	return field(read(p.dir+"/status"), "VmSize") == field(read(parent+"/status"), "VmSize") &&
		slices.ContainsFunc(namesIn(parent+"/task"), func(thread string) bool {
			return strings.Contains(read(parent+"/task/"+thread+"/status"), "\nState:\tD")
		})
}

func hasExited(pid int) bool {
	status := read(procDir(pid) + "/status")
	return status == "" || strings.Contains(status, "\nState:\tZ") && field(status, "Threads") <= 1
}

func scratchBytes() int64 {
	const tmpfs = 0x01021994
	var fs unix.Statfs_t
	if unix.Statfs("/dev/shm", &fs) != nil || fs.Type != tmpfs {
		return 0
	}
	return int64((fs.Blocks - fs.Bfree) * uint64(fs.Bsize))
}

// segments returns the bytes in use of each System V segment, by its id.
func segments() map[int]int64 {
	const idColumn, residentColumn, swappedColumn = 1, 14, 15
	all := map[int]int64{}
	for line := range strings.Lines(read("/proc/sysvipc/shm")) {
		columns := strings.Fields(line)
		if len(columns) <= swappedColumn {
			continue
		}
		if id, err := strconv.Atoi(columns[idColumn]); err == nil { // or it is the heading
			resident, _ := strconv.ParseInt(columns[residentColumn], 10, 64)
			swapped, _ := strconv.ParseInt(columns[swappedColumn], 10, 64)
			all[id] = resident + swapped
		}
	}
	return all
}

func segmentBytes() (total int64) {
	for _, bytes := range segments() {
		total += bytes
	}
	return total
}

// removeSegments has each segment go once no process has it attached.
func removeSegments() {
	for id := range segments() {
		_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) // it may have gone already
	}
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// field returns the number on a line of /proc's "Name: value" form, or zero. The line is never the first.
func field(text, name string) int64 {
	_, rest, _ := strings.Cut(text, "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	number, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(line, "kB")), 10, 64)
	return number
}

// read returns nothing for a process that has ended.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func namesIn(path string) []string {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	return names
}
