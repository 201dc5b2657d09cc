package process

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// adoptsOrphans says that all that a Supervisor starts stay its descendants.
// macOS gives every orphan to launchd.
const adoptsOrphans = false

func adoptOrphans() error { return nil }

var bootID = sync.OnceValue(func() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
})

func table() ([]entry, error) {
	rows, err := unix.SysctlKinfoProcSlice("kern.proc.uid", unix.Getuid())
	all := make([]entry, len(rows))
	for i := range rows {
		all[i] = entryOf(&rows[i])
	}
	return all, err
}

// newestPid is not needed where the table is one snapshot.
func newestPid() int { return 0 }

func lookUp(pid int) (entry, error) {
	rows, err := unix.SysctlKinfoProcSlice("kern.proc.pid", pid)
	if err != nil {
		return entry{}, err
	}
	if len(rows) == 0 {
		return entry{}, unix.ESRCH
	}
	return entryOf(&rows[0]), nil
}

func entryOf(row *unix.KinfoProc) entry {
	const suspended, zombie = 4, 5 // SSTOP, SZOMB
	return entry{
		pid: int(row.Proc.P_pid), parent: int(row.Eproc.Ppid), group: int(row.Eproc.Pgid),
		name: unix.ByteSliceToString(row.Proc.P_comm[:]), started: row.Proc.P_starttime.Nano(), ended: row.Proc.P_stat == zombie,
		suspended: row.Proc.P_stat == suspended,
	}
}

func isGone(err error) bool { return errors.Is(err, unix.ESRCH) }

// environmentOf returns the arguments too.
func environmentOf(pid int) []byte {
	env, _ := unix.SysctlRaw("kern.procargs2", pid)
	return env
}

// macOS does not show one process the limits of another.

func canMarkLimit(mark) bool { return false }

func markLimit(mark) error { return errors.ErrUnsupported }

func limitOf(int) (mark, bool) { return 0, false }
