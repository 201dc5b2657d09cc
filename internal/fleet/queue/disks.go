package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

// fullPercent of a server's store is where new work is refused. The rest is for the results of accepted work.
const fullPercent = 80

var errDisksFull = OverQuota("the fleet's storage is nearly full; nothing ran, and trying again can help once its operator has made room")

// A Disk is the store of one NATS server.
type Disk struct {
	Server string `json:"server"`
	Used   int64  `json:"used_bytes"`
	Size   int64  `json:"size_bytes"`
}

func (d Disk) limit() int64 { return d.Size / 100 * fullPercent }

// Full reports whether new work is being refused.
func (d Disk) Full() bool { return d.Used >= d.limit() }

// Disks asks every server that answers soon.
func (c *Conn) Disks(ctx context.Context) (disks []Disk) {
	c.gather(ctx, subjectDisks, nil, time.Second, func(m *nats.Msg) bool {
		var reply struct {
			Server struct{ Name string }
			Data   struct {
				Storage int64
				Config  struct {
					MaxStorage int64 `json:"max_storage"`
				}
				Meta struct {
					Size int `json:"cluster_size"`
				} `json:"meta_cluster"`
			}
		}
		if json.Unmarshal(m.Data, &reply) == nil && reply.Data.Config.MaxStorage > 0 {
			disks = append(disks, Disk{reply.Server.Name, reply.Data.Storage, reply.Data.Config.MaxStorage})
		}
		return len(disks) < reply.Data.Meta.Size
	})
	slices.SortFunc(disks, func(a, b Disk) int { return cmp.Compare(a.Server, b.Server) })
	return disks
}

// measureDisks goes by the server with the least room.
func (c *Conn) measureDisks(ctx context.Context) (used, limit int64, err error) {
	disks := c.Disks(ctx)
	if len(disks) == 0 {
		return 0, 0, errors.New("no server told of its disk")
	}
	worst := slices.MinFunc(disks, func(a, b Disk) int { return cmp.Compare(a.limit()-a.Used, b.limit()-b.Used) })
	return worst.Used, worst.limit(), nil
}
