package sandbox

import (
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ScratchSizes keeps /tmp and /dev/shm, which count as memory that no kill can
// free, well below the limit together.
func ScratchSizes(limits providers.Limits) (tmp, shm int64) {
	memory := int64(2 << 30)
	if limits.MemoryMB > 0 {
		memory = min(limits.MemoryMB, 1<<40) << 20
	}
	return memory / 2, memory / 8
}

// OutOfMemory explains a kill at a memory limit.
func OutOfMemory(limitMB int64) wire.Notice {
	return wire.Notice{
		Code: wire.NoticeOutOfMemory,
		Message: fmt.Sprintf("a process was killed because the sandbox reached its memory limit of %d MiB (memory_mb), which files in /tmp "+
			"and background processes count against too; trying again helps only with less memory in use", limitMB),
	}
}
