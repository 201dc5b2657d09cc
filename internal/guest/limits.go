package guest

import (
	"math"
	"syscall"

	"golang.org/x/sys/unix"
)

// softLimits are those that jobs start with, as far as the hard ones allow.
var softLimits = map[int]uint64{
	unix.RLIMIT_NOFILE: 65536, unix.RLIMIT_STACK: 8 << 20, unix.RLIMIT_CORE: 0,
	unix.RLIMIT_CPU: math.MaxUint64, unix.RLIMIT_FSIZE: math.MaxUint64, unix.RLIMIT_DATA: math.MaxUint64,
	unix.RLIMIT_AS: math.MaxUint64, unix.RLIMIT_NPROC: math.MaxUint64,
}

// setLimits keeps from jobs the soft limits of whoever started the worker. A limit that the system refuses stays as it was.
func setLimits() {
	for resource, soft := range softLimits {
		var limit syscall.Rlimit
		if syscall.Getrlimit(resource, &limit) == nil {
			limit.Cur = min(soft, limit.Max)
			// This also stops Go from giving children the limit on open files that it started with.
			_ = syscall.Setrlimit(resource, &limit)
		}
	}
}
