package confine

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// protectSelf keeps children of the same user from tracing or signalling this pid 1.
func protectSelf() error {
	if err := RefuseTracing(); err != nil {
		return err
	}
	if err := ignoreSignals(); err != nil {
		return fmt.Errorf("ignore signals: %w", err)
	}
	return nil
}

// RefuseTracing keeps others of the same user out of this process's memory and descriptors.
func RefuseTracing() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("refuse tracing: %w", err)
	}
	return nil
}

// A sigaction is the kernel's structure, which starts with the handler.
type sigaction struct {
	handler uintptr
	_       [3]uint64
}

const handlerDefault, handlerIgnore = 0, 1

// handlerNothing is the address of a handler that only returns. Assembly sets it.
var handlerNothing uintptr

// ignoreSignals goes behind the runtime's back. os/signal would not stop a
// queued SIGSEGV from crashing the guest, and its Ignore would be inherited; but
// a forked child resets each signal that the runtime believes it handles.
func ignoreSignals() error {
	const lastSignal, allThreadsSignal = 64, 33
	var nothing sigaction
	if err := swapAction(unix.SIGURG, nil, &nothing); err != nil { // for the runtime's flags
		return err
	}
	nothing.handler = handlerNothing
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		switch signal {
		case unix.SIGKILL, unix.SIGSTOP: // the kernel spares pid 1 these
		case unix.SIGCHLD, unix.SIGURG, allThreadsSignal: // needed, and harmless
		default:
			var present sigaction
			if err := swapAction(signal, nil, &present); err != nil {
				return err
			}
			next := &sigaction{handler: handlerIgnore}
			if present.handler == handlerDefault || present.handler == handlerIgnore {
				// The runtime would not reset this one, but exec resets any handler.
				next = &nothing
			}
			if err := swapAction(signal, next, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func swapAction(signal syscall.Signal, next, previous *sigaction) error {
	const maskBytes = 8
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(previous)), maskBytes, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// makeSpareThreads is for a guest whose threads count against its jobs' limit.
// Go dies if it cannot make one, so it makes all that it will need now.
func makeSpareThreads() {
	const spareThreads = 12
	var locked, ended sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		ended.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	ended.Wait()
}

// limitProcesses lets jobs have n processes and threads.
func limitProcesses(n int64) error {
	makeSpareThreads()
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	var present unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &present); err != nil {
		return err
	}
	limit := min(uint64(n)+uint64(len(threads)), present.Max)
	return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: limit, Max: limit})
}
