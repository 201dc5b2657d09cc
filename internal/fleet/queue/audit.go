package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"time"
)

const (
	// auditWindow is how long records gather, so that many share one synced write.
	auditWindow = 100 * time.Millisecond
	// auditBacklog records can wait to be stored. Then requests wait too.
	auditBacklog    = 8192
	auditBatchBytes = 256 << 10
)

type auditLine struct {
	subject string
	line    []byte
	stored  func()
}

// Audit appends one line to an agent's audit trail, soon, and then calls stored
// if that is not nil. It waits only if the stream has fallen far behind.
func (n *Node) Audit(place Place, line []byte, stored func()) {
	select {
	case n.audits <- auditLine{join(prefixAudit, place.Tenant, place.Agent), line, stored}:
	case <-n.ctx.Done():
	}
}

// keepAudit stores lines until ctx ends, and then makes a last try at those that are left.
func (n *Node) keepAudit(ctx context.Context) {
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(callTimeout, cancel) })()
	for ctx.Err() == nil || len(n.audits) > 0 {
		var lines []auditLine
		select {
		case first := <-n.audits:
			lines = append(lines, first)
		case <-ctx.Done():
			continue
		}
		if len(n.audits) < auditBacklog/4 {
			signal(nil).wait(ctx, auditWindow)
		}
		for range len(n.audits) {
			lines = append(lines, <-n.audits)
		}
		if err := n.storeAudit(writing, lines); err != nil {
			n.log.Warn().Err(err).Msg("left audit records unstored; the sessions' next owners will write those of requests")
			return
		}
	}
}

func (n *Node) storeAudit(ctx context.Context, lines []auditLine) error {
	bySubject := map[string][]auditLine{}
	for _, l := range lines {
		bySubject[l.subject] = append(bySubject[l.subject], l)
	}
	for subject, lines := range bySubject {
		for len(lines) > 0 {
			var batch []byte
			count := 0
			for ; count < len(lines) && len(batch) < auditBatchBytes; count++ {
				batch = append(append(batch, lines[count].line...), '\n')
			}
			if err := n.conn.publish(ctx, subject, nil, batch); err != nil {
				return err
			}
			for _, l := range lines[:count] {
				if l.stored != nil {
					l.stored()
				}
			}
			lines = lines[count:]
		}
	}
	return nil
}

// Audit stores one line of an agent's audit trail now. It tries until ctx ends.
func (c *Conn) Audit(ctx context.Context, tenant, agent string, line []byte) error {
	return c.publish(ctx, join(prefixAudit, tenant, agent), nil, append(line, '\n'))
}

// ReadAudit visits the lines that were stored since a time, for one tenant and
// agent or with "*" for all. A line may have been stored twice. With follow it goes on until ctx ends.
func (c *Conn) ReadAudit(ctx context.Context, tenant, agent string, since time.Time, follow bool, visit func(line []byte)) error {
	filter := join(prefixAudit, tenant, agent)
	var after uint64
	if !since.IsZero() {
		var err error
		if after, err = c.lastBefore(ctx, streamAudit, since); err != nil {
			return err
		}
	}
	for {
		err := c.scan(ctx, streamAudit, filter, after, func(m stored) bool {
			after = m.Seq
			for line := range bytes.Lines(m.Data) {
				visit(line)
			}
			return true
		})
		if err != nil || !follow || !signal(nil).wait(ctx, 2*auditWindow) {
			return err
		}
	}
}

// lastBefore returns a sequence up to which all of a stream is older than a time.
func (c *Conn) lastBefore(ctx context.Context, stream string, t time.Time) (uint64, error) {
	query, err := json.Marshal(map[string]any{"start_time": t})
	if err != nil {
		return 0, err
	}
	reply, err := c.call(ctx, "$JS.API.DIRECT.GET."+stream, query)
	if err != nil {
		return 0, err
	}
	if seq := serverSequence(reply, "Nats-Sequence"); seq > 0 {
		return seq - 1, nil
	}
	return 0, nil // nothing is that new; the caller filters by time too
}
