package queue

import (
	"bytes"
	"context"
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

// An AuditLog gathers a worker's audit records, and stores them in batches.
type AuditLog struct {
	conn    *Conn
	lines   chan auditLine
	stopped chan struct{}
}

func newAuditLog(conn *Conn) *AuditLog {
	return &AuditLog{conn: conn, lines: make(chan auditLine, auditBacklog), stopped: make(chan struct{})}
}

// Add appends one line to an agent's audit trail, soon, and then calls stored
// if that is not nil. It waits only if the stream has fallen far behind.
func (a *AuditLog) Add(place Place, line []byte, stored func()) {
	select {
	case a.lines <- auditLine{join(prefixAudit, place.Tenant, place.Agent), line, stored}:
	case <-a.stopped:
	}
}

// run stores lines until ctx ends, and then makes a last try at those that are left.
func (a *AuditLog) run(ctx context.Context) {
	context.AfterFunc(ctx, func() { close(a.stopped) })
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(callTimeout, cancel) })()
	for ctx.Err() == nil || len(a.lines) > 0 {
		var lines []auditLine
		select {
		case first := <-a.lines:
			lines = append(lines, first)
		case <-ctx.Done():
			continue
		}
		if len(a.lines) < auditBacklog/4 {
			sleep(ctx, auditWindow)
		}
		for range len(a.lines) {
			lines = append(lines, <-a.lines)
		}
		if err := a.storeLines(writing, lines); err != nil {
			a.conn.log.Warn().Err(err).Msg("left audit records unstored; the sessions' next owners will write those of requests")
			return
		}
	}
}

func (a *AuditLog) storeLines(ctx context.Context, lines []auditLine) error {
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
			if err := a.conn.store.publish(ctx, subject, nil, batch); err != nil {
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

// An AuditTrail is the stored audit records.
type AuditTrail struct{ conn *Conn }

// Append stores one line of an agent's audit trail now. It tries until ctx ends.
func (t AuditTrail) Append(ctx context.Context, tenant, agent string, line []byte) error {
	return t.conn.store.publish(ctx, join(prefixAudit, tenant, agent), nil, append(line, '\n'))
}

// Read visits the lines that were stored since a time, for one tenant and
// agent or with "*" for all. A line may have been stored twice. With follow it goes on until ctx ends.
func (t AuditTrail) Read(ctx context.Context, tenant, agent string, since time.Time, follow bool, visit func(line []byte)) error {
	filter := join(prefixAudit, tenant, agent)
	var after uint64
	if !since.IsZero() {
		var err error
		if after, err = t.conn.store.lastBefore(ctx, streamAudit, since); err != nil {
			return err
		}
	}
	for {
		err := t.conn.store.scan(ctx, streamAudit, filter, after, func(m stored) bool {
			after = m.Seq
			for line := range bytes.Lines(m.Data) {
				visit(line)
			}
			return true
		})
		if err != nil || !follow || !sleep(ctx, 2*auditWindow) {
			return err
		}
	}
}
