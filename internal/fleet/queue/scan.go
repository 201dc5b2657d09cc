package queue

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// scanSingly is how many messages a scan reads one by one, before it asks for batches.
	scanSingly = 8
	batchSize  = 1000
	batchBytes = 4 << 20
)

// scan is each for a long walk of a stream that only the fleet writes. Batches
// come from any replica, which holds a prefix of the stream; the leader gives the end.
func (c *Conn) scan(ctx context.Context, stream, filter string, after uint64, visit func(stored) bool) error {
	for read := 0; ; read++ {
		var batch []stored
		if read >= scanSingly {
			batch = c.batch(ctx, stream, filter, after)
		}
		if len(batch) == 0 {
			m, err := c.next(ctx, stream, filter, after)
			if err != nil || m.Seq == 0 {
				return err
			}
			batch = []stored{m}
		}
		for _, m := range batch {
			if after = m.Seq; !visit(m) {
				return nil
			}
		}
	}
}

// batch returns as many of the next messages as arrive with no gap, which may be none.
func (c *Conn) batch(ctx context.Context, stream, filter string, after uint64) (batch []stored) {
	query, _ := json.Marshal(map[string]any{"next_by_subj": filter, "seq": after + 1, "batch": batchSize, "max_bytes": batchBytes})
	var previous uint64
	c.gather(ctx, "$JS.API.DIRECT.GET."+stream, query, callTimeout, func(m *nats.Msg) bool {
		if m.Header.Get("Status") != "" || serverSequence(m, nats.JSLastSequence) != previous {
			return false
		}
		previous = serverSequence(m, nats.JSSequence)
		at, _ := time.Parse(time.RFC3339Nano, m.Header.Get(nats.JSTimeStamp))
		batch = append(batch, stored{Subject: m.Header.Get(nats.JSSubject), Seq: previous, Data: m.Data, Time: at})
		return true
	})
	return batch
}

// gather passes the replies to one request to take, until that returns false or the time is up.
func (c *Conn) gather(ctx context.Context, subject string, data []byte, within time.Duration, take func(*nats.Msg) bool) {
	sub, err := c.nc.SubscribeSync(c.nc.NewInbox())
	if err != nil {
		return
	}
	defer unsubscribe(sub)
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for err = c.nc.PublishRequest(subject, sub.Subject, data); err == nil; {
		var m *nats.Msg
		if m, err = sub.NextMsgWithContext(ctx); err == nil && !take(m) {
			return
		}
	}
}
