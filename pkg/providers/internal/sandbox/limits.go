package sandbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ShmBytes keeps /dev/shm, which counts as memory that no kill can free, well below the limit.
func ShmBytes(limits providers.Limits) int64 {
	return min(cmp.Or(limits.MemoryMB, 2<<10), 1<<40) << 20 / 8
}

// EmptyTempIfFull calls empty if a stopped sandbox is over disk_mb. Only file operations are
// allowed then, and those of an older agent or guest do not reach /tmp.
func EmptyTempIfFull(ctx context.Context, settings providers.Settings, meter providers.Meter, handle providers.Handle, empty func() error) {
	if settings.Limits.DiskMB == 0 {
		return
	}
	used, err := meter.DiskUsage(ctx, handle)
	if err == nil && used > settings.Limits.DiskMB<<20 {
		err = empty()
	}
	if err != nil {
		settings.Log.Warn().Err(err).Str("handle", string(handle)).Msg("could not free the /tmp of a sandbox that may be over disk_mb")
	}
}

// OutOfMemory explains a kill at a memory limit.
func OutOfMemory(limitMB int64) wire.Notice {
	return wire.Notice{
		Code: wire.NoticeOutOfMemory,
		Message: fmt.Sprintf("a process was killed because the sandbox reached its memory limit of %d MiB (memory_mb), which files in /dev/shm "+
			"and background processes count against too; trying again helps only with less memory in use", limitMB),
	}
}
