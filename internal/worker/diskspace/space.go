package diskspace

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

// resources are the indexes of a diskusage.Amount.
var resources = [...]int{diskusage.Bytes, diskusage.Inodes}

// On a small file system, each of these is a part of its size instead.
var (
	// maxFloor is the free space below which whoever takes more is stopped.
	maxFloor = diskusage.Amount{256 << 20, 32 << 10}
	// maxMargin bounds what is added to the floor, while space falls fast, for the time that stopping takes.
	maxMargin = diskusage.Amount{2 << 30, 1 << 20}
	// maxPlenty is the free space above which more makes no difference to where new sessions go.
	maxPlenty = diskusage.Amount{10 << 30, 1 << 20}
)

// A space is one reading of a file system. One that does not count inodes has a size of none, and is never low on them.
type space struct{ free, size diskusage.Amount }

func readSpace(path string) (space, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return space{}, fmt.Errorf("read the free space of %s: %w", path, err)
	}
	const most = 1 << 60 // some report all ones for "no limit"
	block := max(uint64(fs.Bsize), 1)
	bytes := func(blocks uint64) int64 { return int64(min(blocks, most/block) * block) }
	return space{
		free: diskusage.Amount{bytes(fs.Bavail), int64(min(fs.Ffree, most))},
		size: diskusage.Amount{bytes(fs.Blocks), int64(min(fs.Files, most))},
	}, nil
}

func (s space) floor(r int) int64 { return min(maxFloor[r], s.size[r]/8) }

// minimum is the free space below which the disk is exhausted.
func (s space) minimum(r int) int64 { return s.floor(r) / 8 }

// widestMargin is wider for inodes, since counting files takes about as long as making them.
func (s space) widestMargin(r int) int64 {
	parts := diskusage.Amount{8, 3}
	return min(maxMargin[r], s.size[r]/parts[r])
}

// below reports whether less than the threshold is free of either resource.
func (s space) below(threshold func(r int) int64) bool {
	return s.free[diskusage.Bytes] < threshold(diskusage.Bytes) || s.free[diskusage.Inodes] < threshold(diskusage.Inodes)
}

func (s space) low(margin diskusage.Amount) bool {
	return s.below(func(r int) int64 { return s.floor(r) + margin[r] })
}

// ample reports whether there is room for the floor, the widest margin and the reserve.
func (s space) ample() bool {
	return !s.below(func(r int) int64 { return 2*s.floor(r) + s.widestMargin(r) })
}

// spare is from 0, with nothing free, to 1 with plenty.
func (s space) spare() float64 {
	spare := 1.0
	for _, r := range resources {
		if plenty := min(maxPlenty[r], s.size[r]/2); plenty > 0 {
			spare = min(spare, float64(s.free[r])/float64(plenty))
		}
	}
	return spare
}

// Exhausted reports whether the file system of dir has so little left that it should take no new work.
func Exhausted(dir string) bool {
	now, err := readSpace(dir)
	return err == nil && now.below(now.minimum)
}
