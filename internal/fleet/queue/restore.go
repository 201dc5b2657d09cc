package queue

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// mergesAtOnce is how many messages a restore writes at a time to a stream that is in use.
const mergesAtOnce = 32

// A restorer gives a fleet back what a back-up has and it lacks. JetStream loads a stream that is missing. One that exists
// is added to and never replaced, since its results keep requests from running again and its revocations must hold.
type restorer struct {
	Streams
	backup Backup
	// control is the back-up's control records, and liveControl that stream as the restore found it, if at all.
	control     []stored
	liveControl *jetstream.StreamInfo
	// trustThen judges the back-up's records, whose keys may have been revoked since.
	trustThen *wire.Trust
}

// Restored says what a restore did.
type Restored struct {
	Tenants int
	// Unfinished counts the requests that had no result in the back-up or in the fleet. None of them will start.
	Unfinished int
	// Nodes are the workers of the back-up's time, if the fleet had lost its control records.
	Nodes []string
	// Replaced are the tenants that it left out, since each has been removed and its name given to a new one.
	Replaced []string
}

// Restore works on empty servers and on a fleet in use, and can be repeated. It needs no Bootstrap: on
// empty servers the control stream comes last, so that no worker serves before the results are back.
func (s Streams) Restore(ctx context.Context, backup Backup) (done Restored, err error) {
	r := restorer{Streams: s, backup: backup}
	if r.control, err = backup.latest(streamControl); err != nil {
		return done, err
	}
	r.trustThen = trustAt(s.conn.creds.Trust.Root(), r.control)
	if r.liveControl, err = s.info(ctx, streamControl); err != nil {
		return done, err
	}
	var tenants []Tenant
	for _, m := range r.control {
		var t Tenant
		var lease leaseRecord
		if node, ok := m.under(prefixLease); ok && r.controlIsNew() && wire.Unmarshal(m.Data, &lease) == nil && !lease.Gone {
			done.Nodes = append(done.Nodes, node)
		}
		if _, ok := m.under(prefixTenant); !ok || wire.Unmarshal(m.Data, &t) != nil {
			continue
		}
		if replaced, err := r.isReplaced(ctx, t.Name); err != nil {
			return done, err
		} else if replaced {
			done.Replaced = append(done.Replaced, t.Name)
			continue
		}
		unfinished, err := r.restoreWork(ctx, &t)
		if err != nil {
			return done, err
		}
		tenants, done.Tenants, done.Unfinished = append(tenants, t), done.Tenants+1, done.Unfinished+unfinished
	}
	restoreExtensions := func(ctx context.Context) error { return r.restoreExtensions(ctx, done.Replaced) }
	restoreSnapshots := func(ctx context.Context) error { return r.restoreSnapshots(ctx, tenants) }
	for _, step := range []func(context.Context) error{r.restoreAudit, restoreExtensions, restoreSnapshots, r.restoreControl} {
		if err := step(ctx); err != nil {
			return done, err
		}
	}
	for _, t := range tenants {
		if err := withinStep(ctx, func(ctx context.Context) error { return s.conn.Directory().PutTenant(ctx, t) }); err != nil {
			return done, err
		}
	}
	return done, nil
}

func withinStep(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return step(ctx)
}

func (r restorer) controlIsNew() bool { return isNew(r.liveControl, r.backup.snapshot(streamControl)) }

// isNew reports whether a stream is missing, is not the one that was saved, or has gone back since.
func isNew(live *jetstream.StreamInfo, saved SavedStream) bool {
	return live == nil || !sameStream(live, saved) || live.State.LastSeq < saved.State.LastSeq
}

// sameStream allows for the servers of a cluster, which differ slightly over when a stream was made.
func sameStream(live *jetstream.StreamInfo, saved SavedStream) bool {
	return live.Created.Sub(saved.Created).Abs() < 100*time.Millisecond
}

// loadFile has JetStream load a snapshot as it was taken.
func (r restorer) loadFile(ctx context.Context, snapshot SavedStream) (bool, error) {
	file, err := r.backup.Open(snapshotFile(snapshot.Config.Name))
	if err != nil {
		return false, err
	}
	defer file.Close()
	return r.load(ctx, snapshot, file)
}

// loadMessages has JetStream load a stream with only these messages.
func (r restorer) loadMessages(ctx context.Context, snapshot SavedStream, messages []stored) (bool, error) {
	if len(messages) > 0 {
		snapshot.State.LastSeq = max(snapshot.State.LastSeq, messages[len(messages)-1].Seq)
	}
	var file bytes.Buffer
	if err := writeArchive(&file, messages, snapshot.State.LastSeq); err != nil {
		return false, err
	}
	return r.load(ctx, snapshot, &file)
}

// merge hands the saved messages that have not aged out to write, several at a time.
func (r restorer) merge(ctx context.Context, snapshot SavedStream, write func(context.Context, stored) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	writers := pool.New().WithMaxGoroutines(mergesAtOnce)
	err := r.backup.each(snapshot, func(m stored) error {
		if !snapshot.agedOut(m) {
			writers.Go(func() {
				if err := withinStep(ctx, func(ctx context.Context) error { return write(ctx, m) }); err != nil {
					cancel(err)
				}
			})
		}
		return context.Cause(ctx)
	})
	writers.Wait()
	return cmp.Or(err, context.Cause(ctx))
}

func (s SavedStream) agedOut(m stored) bool {
	return s.Config.MaxAge > 0 && time.Since(m.Time) > s.Config.MaxAge
}

// keepAsLong lengthens the retention of a stream that was made anew to that of its snapshot.
func (r restorer) keepAsLong(ctx context.Context, saved SavedStream) error {
	live, err := r.info(ctx, saved.Config.Name)
	if err != nil || live == nil || sameStream(live, saved) || !longer(saved.Config.MaxAge, live.Config.MaxAge) {
		return err
	}
	return withinStep(ctx, func(ctx context.Context) error { return r.setAge(ctx, saved.Config.Name, saved.Config.MaxAge) })
}

func (r restorer) restoreAudit(ctx context.Context) error {
	saved := r.backup.snapshot(streamAudit)
	if loaded, err := r.loadFile(ctx, saved); loaded || err != nil {
		return err
	}
	if err := r.keepAsLong(ctx, saved); err != nil {
		return err
	}
	keptSince, err := r.keptSince(ctx, saved)
	if err != nil {
		return err
	}
	// The scan stops now and then, so that each part has a deadline of its own.
	has, digest := map[[16]byte]bool{}, func(m stored) [16]byte { sum := sha256.Sum256(m.Data); return [16]byte(sum[:]) }
	for after, more := uint64(0), true; more; {
		if err := withinStep(ctx, func(ctx context.Context) error {
			count := 0
			more = false
			return r.conn.store.scan(ctx, streamAudit, ">", after, func(m stored) bool {
				has[digest(m)], after, count = true, m.Seq, count+1
				more = count == 10*batchSize
				return !more
			})
		}); err != nil {
			return err
		}
	}
	return r.backup.each(saved, func(m stored) error { // one at a time, to keep their order
		if has[digest(m)] || saved.agedOut(m) || m.Time.Before(keptSince) {
			return nil
		}
		return withinStep(ctx, func(ctx context.Context) error { return r.conn.store.publish(ctx, m.Subject, nil, m.Data) })
	})
}

// restoreExtensions leaves an entry that the fleet has, and so one that has been revoked since.
func (r restorer) restoreExtensions(ctx context.Context, exceptTenants []string) error {
	messages, err := r.backup.latest(streamExtensions)
	if err != nil {
		return err
	}
	messages = slices.DeleteFunc(messages, func(m stored) bool {
		rest, _ := m.under(prefixExtension)
		kindAndTenant := strings.Split(rest, ".")
		return len(kindAndTenant) > 1 && slices.Contains(exceptTenants, kindAndTenant[1])
	})
	if loaded, err := r.loadMessages(ctx, r.backup.snapshot(streamExtensions), messages); loaded || err != nil {
		return err
	}
	return r.addMissing(ctx, streamExtensions, messages)
}

func (r restorer) restoreSnapshots(ctx context.Context, tenants []Tenant) error {
	if r.backup.RestoreSnapshots == nil {
		return nil
	}
	if err := withinStep(ctx, func(ctx context.Context) error { return r.ensureKeyed(ctx, snapshotStreams) }); err != nil {
		return err
	}
	live, err := r.info(ctx, streamSnapshots)
	if err != nil {
		return err
	}
	for _, t := range tenants {
		lost := isNew(live, r.backup.SnapshotIndex)
		if !lost && r.liveControl != nil {
			err = withinStep(ctx, func(ctx context.Context) (err error) {
				lost, err = r.conn.Directory().Removed(ctx, t.Name)
				return err
			})
		}
		if err == nil {
			err = r.backup.RestoreSnapshots(ctx, t.Name, lost)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addMissing writes each message whose subject has none.
func (r restorer) addMissing(ctx context.Context, stream string, messages []stored) error {
	writers := pool.New().WithMaxGoroutines(mergesAtOnce).WithContext(ctx).WithCancelOnError().WithFirstError()
	for _, m := range messages {
		writers.Go(func(ctx context.Context) error {
			return withinStep(ctx, func(ctx context.Context) error {
				if _, ok := m.under(prefixKey); ok {
					return r.conn.Directory().offerKey(ctx, m.Data) // of two versions it keeps the later
				}
				if _, ok := m.under(prefixWithdrawal); ok {
					return ignoreDisowned(r.conn.Extensions().Withdraw(ctx, m.Data))
				}
				ttl, _ := time.ParseDuration(m.header().Get(nats.MsgTTLHdr))
				_, _, err := r.conn.store.swap(ctx, write{stream: stream, subject: m.Subject, data: m.Data, ttl: ttl})
				return err
			})
		})
	}
	return writers.Wait()
}

// restoreControl restores all but the tenants' own records, which let workers serve them and so come last.
func (r restorer) restoreControl(ctx context.Context) error {
	var messages []stored
	for _, m := range r.control {
		if m, lasts := r.lasting(m); lasts {
			messages = append(messages, m)
		}
	}
	if loaded, err := r.loadMessages(ctx, r.backup.snapshot(streamControl), messages); loaded || err != nil {
		return err
	}
	if err := r.addMissing(ctx, streamControl, messages); err != nil || !r.controlIsNew() {
		return err
	}
	// The credentials' Seed has filled the new stream, and knows nothing of what came after it.
	for _, m := range messages {
		if err := withinStep(ctx, func(ctx context.Context) error { return r.overruleSeed(ctx, m) }); err != nil {
			return err
		}
	}
	return nil
}

func (r restorer) overruleSeed(ctx context.Context, m stored) error {
	if m.Subject == subjectFirstTenant {
		return r.conn.store.publish(ctx, m.Subject, nil, m.Data)
	}
	tenant, removed := m.under(prefixTenant)
	if !removed {
		return nil
	}
	log, err := r.info(ctx, streamRequests(tenant))
	if err != nil || log == nil || log.State.LastSeq > 0 { // it has been added again on purpose
		return err
	}
	return r.conn.Directory().RemoveTenant(ctx, tenant)
}

// lasting returns a control record as it is to be restored, or false if it said something only of its own time.
func (r restorer) lasting(m stored) (stored, bool) {
	passing := []string{prefixLease, prefixLedger, prefixBackground, prefixResize, subjectPadding}
	if slices.ContainsFunc(passing, func(prefix string) bool { return strings.HasPrefix(m.Subject+".", prefix+".") }) {
		return m, false
	}
	if _, ok := m.under(prefixWithdrawal); ok {
		return m, true
	}
	if _, ok := m.under(prefixKey); ok || !r.controlIsNew() { // a stream that is whole lacks only what has ended
		return m, ok
	}
	if _, ok := m.under(prefixTenant); ok {
		return m, removalIn(m) != 0
	}
	return r.signedAnew(m), true
}

// signedAnew returns a session's record, or a note, for a subject that holds nothing. Any other message, and one that
// the fleet would have refused at the time of the back-up, comes back as it is.
func (r restorer) signedAnew(m stored) stored {
	_, isRecord := m.under(prefixRecord)
	_, isNote := m.under(prefixAbandoned)
	if !isRecord && !isNote {
		return m
	}
	v, err := openRecord(r.trustThen, m)
	if err != nil || isNote && v.signer == nil {
		return m
	}
	record, ttl := v.record, abandonedAge
	if isRecord { // its sequences are those of another log, and its owner must take it again
		record.HandedOver = record.unfinished()
		record.Owner, record.Reserved, record.Cursor, record.LostBefore = "", false, 0, 0
		ttl = record.ttl()
		if sandbox := record.Sandbox; sandbox != nil && sandbox.Node == "" { // no node remembers its use since, and destroy_after must not take it
			sandbox.LastUsed = wire.InstantOf(time.Now())
		}
	}
	header := []string{nats.ExpectedLastSubjSeqHdr, "0"}
	if ttl > 0 {
		header = append(header, nats.MsgTTLHdr, ttl.String())
	}
	m.Data, m.Header = r.conn.sealed(m.Subject, 0, recode.Marshal(v.data, record), ttl).data, archivedHeader(header...)
	return m
}

// trustAt returns a Trust that knows only the revocations among some control records.
func trustAt(root wire.PublicKey, control []stored) *wire.Trust {
	checker, trust := wire.NewTrust(root), wire.NewTrust(root)
	for _, m := range control {
		if _, ok := m.under(prefixKey); !ok {
			continue
		}
		for _, role := range []wire.Role{wire.RoleWorker, wire.RoleOperator} {
			if key, err := checker.OpenKeyRecord(m.Data, role); err == nil {
				trust.Learn(key)
			}
		}
	}
	return trust
}
