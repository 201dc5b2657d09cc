package queue

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A firstTenant record names the tenant that the fleet began with. It is written once.
type firstTenant struct {
	Name string `msgpack:"name"`
}

// FirstTenant returns the tenant that a privileged profile serves unless it
// names others, or "" if the fleet has no tenant yet.
func (c *Conn) FirstTenant(ctx context.Context) (string, error) {
	m, err := c.last(ctx, streamControl, subjectFirstTenant)
	if err == nil && m.Seq == 0 {
		m, err = c.recordFirstTenant(ctx)
	}
	var first firstTenant
	if err == nil && m.Seq != 0 {
		err = wire.Unmarshal(m.Data, &first)
	}
	return first.Name, err
}

// recordFirstTenant goes by the age of the tenants' streams, since their own records are written again at each change.
func (c *Conn) recordFirstTenant(ctx context.Context) (stored, error) {
	var streams []*jetstream.StreamInfo
	err := c.persist(ctx, "find the first tenant", func(ctx context.Context) (err error) {
		streams, err = c.resultStreams(ctx)
		return err
	})
	if err != nil || len(streams) == 0 {
		return stored{}, err
	}
	oldest := slices.MinFunc(streams, func(a, b *jetstream.StreamInfo) int { return a.Created.Compare(b.Created) })
	first := firstTenant{Name: strings.TrimPrefix(oldest.Config.Name, streamState(""))}
	m, _, err := c.swap(ctx, write{stream: streamControl, subject: subjectFirstTenant, data: wire.Marshal(first)})
	return m, err
}
