package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

// fullPercent of a server's store is where new work is refused. The rest is for the results of accepted work.
const fullPercent = 80

var errDisksFull = OverQuota("the fleet's storage is nearly full; nothing ran, and trying again can help once its operator has made room")

// Servers reaches the NATS servers themselves.
type Servers struct{ conn *Conn }

// A Disk is the store of one NATS server.
type Disk struct {
	Server string `json:"server"`
	Used   int64  `json:"used_bytes"`
	Size   int64  `json:"size_bytes"`
	// Unfit says why the server cannot keep a fleet's promises, if it cannot.
	Unfit string `json:"unfit,omitempty"`
}

func (d Disk) limit() int64 { return d.Size / 100 * fullPercent }

// Full reports whether new work is being refused.
func (d Disk) Full() bool { return d.Used >= d.limit() }

// Disks asks every server that answers soon.
func (s Servers) Disks(ctx context.Context) (disks []Disk) {
	s.conn.gather(ctx, subjectDisks, nil, time.Second, func(m *nats.Msg) bool {
		var reply struct {
			Server struct{ Name, Ver string }
			Data   struct {
				Storage int64
				Config  struct {
					MaxStorage int64 `json:"max_storage"`
					SyncAlways bool  `json:"sync_always"`
				}
				Meta struct {
					Size int `json:"cluster_size"`
				} `json:"meta_cluster"`
			}
		}
		if json.Unmarshal(m.Data, &reply) == nil && reply.Data.Config.MaxStorage > 0 {
			disks = append(disks, Disk{
				Server: reply.Server.Name, Used: reply.Data.Storage, Size: reply.Data.Config.MaxStorage,
				Unfit: unfit(reply.Server.Name, reply.Server.Ver, reply.Data.Config.SyncAlways),
			})
		}
		return len(disks) < reply.Data.Meta.Size
	})
	slices.SortFunc(disks, func(a, b Disk) int { return cmp.Compare(a.Server, b.Server) })
	return disks
}

// measureDisks goes by the server with the least room.
func (s Servers) measureDisks(ctx context.Context) (used, limit int64, err error) {
	disks := s.Disks(ctx)
	if len(disks) == 0 {
		return 0, 0, errors.New("no server told of its disk")
	}
	worst := slices.MinFunc(disks, func(a, b Disk) int { return cmp.Compare(a.limit()-a.Used, b.limit()-b.Used) })
	return worst.Used, worst.limit(), nil
}

// LackHealth reports whether the servers' accounts give no way to ask about their health.
func (s Servers) LackHealth(ctx context.Context) bool {
	_, err := s.conn.call(ctx, subjectHealth, nil)
	return errors.Is(err, nats.ErrNoResponders)
}

// PushAccount gives the servers a new or changed account. Those that are down get it from the others later.
func (s Servers) PushAccount(ctx context.Context, jwt string) error {
	servers, answers := len(s.Disks(ctx)), 0
	var refusals error
	// A change to the system account loses the answers to itself. The second push changes nothing.
	for try := 0; try < 2 && answers == 0; try++ {
		s.conn.gather(ctx, subjectAccounts, []byte(jwt), callTimeout+time.Duration(len(jwt)>>17)*time.Second, func(m *nats.Msg) bool {
			var reply struct{ Error *struct{} }
			if err := json.Unmarshal(m.Data, &reply); err != nil || reply.Error != nil {
				refusals = errors.Join(refusals, fmt.Errorf("a NATS server refused the account: %s", m.Data))
			}
			answers++
			return answers < servers
		})
	}
	if answers == 0 {
		return errors.New("no NATS server took the account; each needs the resolver of deploy/nats")
	}
	return refusals
}
