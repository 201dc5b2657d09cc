// Package confighash digests the settings that compute was started with, so that
// it is replaced when they change. An upgrade must not change a digest, so each is
// taken of fields that are listed one by one, and never of a type that may grow.
package confighash

import (
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Of digests a value that wire.Marshal can encode. The result is short enough for a label.
func Of(settings any) string {
	hash := wire.NewContentHash()
	hash.Write(wire.Marshal(settings))
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// Limits are those of providers.Limits whose change replaces running compute.
// A further one needs the tag `msgpack:",omitempty"`, so that it counts only where it is set.
type Limits struct {
	MemoryMB              int64
	CPU                   float64
	Pids                  int64
	DiskMB                int64
	ReadPaths, WritePaths []string
}

// LimitsOf picks them.
func LimitsOf(l providers.Limits) Limits {
	return Limits{MemoryMB: l.MemoryMB, CPU: l.CPU, Pids: l.Pids, DiskMB: l.DiskMB, ReadPaths: l.ReadPaths, WritePaths: l.WritePaths}
}
