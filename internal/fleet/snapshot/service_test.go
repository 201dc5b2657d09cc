package snapshot_test

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type options = wire.SnapshotOptions

const notFound = string(wire.CodeNotFound)

func TestCreate_StoresEachBlobOnceAndARepeatIsTheSameSnapshot(t *testing.T) {
	r := newRig(t)
	large := noise("large", 600<<10)
	first := r.create(alice, "first", options{Name: "base"}, large, "", "small")
	r.wantTexts(first.ID, large, "", "small")
	wantEqual(t, "the bytes that it added", first.Added, first.Info().Bytes)

	second := r.create(bob, "second", options{}, large, "other")
	wantEqual(t, "the bytes that the second added", second.Added, second.Tree.Volume[1].Size)
	wantEqual(t, "the usage", r.usage(), snapshot.Usage{Snapshots: 2, Bytes: first.Added + second.Added})
	wantEqual(t, "the blobs", len(r.keys()), 4)

	newer := r.create(alice, "newer", options{Name: "base"})
	again, err := r.service.Create(r.ctx, draft(alice, "first", options{Name: "base"}), func(providers.LayerWriter) (snapshot.Content, error) {
		return snapshot.Content{}, errors.New("it was filled again")
	})
	check(t, err)
	wantEqual(t, "the repeat", again, first)
	wantEqual(t, "the name after the repeat", r.found(alice, "base"), newer.ID)
	_, err = r.service.Create(r.ctx, draft(bob, "first", options{}), r.adding())
	wantError(t, err, wire.CodeIDConflict, "another user")
}

func TestFind_AnIDGivesNoAccess(t *testing.T) {
	r := newRig(t)
	_, absent := r.service.Find(r.ctx, bob, idOf("private"))
	private := r.create(alice, "private", options{Name: "private"}, "secret")
	shared := r.create(alice, "shared", options{Name: "shared", Shared: true}, "for all")
	_, err := r.service.Find(r.ctx, bob, private.ID)
	wantEqual(t, "the error for another's, and for none", err, absent)

	for who, want := range map[snapshot.Owner][]string{
		alice:                          {private.ID, private.ID, shared.ID, shared.ID},
		bob:                            {notFound, notFound, shared.ID, shared.ID},
		{Tenant: tenant, Agent: "ada"}: {notFound, notFound, shared.ID, shared.ID},
		{Tenant: tenant, Agent: "eve", User: "alice"}:  {notFound, notFound, notFound, notFound},
		{Tenant: "other", Agent: "ada", User: "alice"}: {notFound, notFound, notFound, notFound},
	} {
		got := []string{r.found(who, private.ID), r.found(who, "private"), r.found(who, shared.ID), r.found(who, "shared")}
		wantEqual(t, "what is found by "+who.Tenant+"/"+who.Agent+"/"+who.User, got, want)
	}
	for _, wild := range []string{"*", ">", "snap-*", "a b", ""} {
		wantEqual(t, "the answer for "+wild, r.found(alice, wild), notFound)
	}
	_, err = r.service.Remove(r.ctx, bob, private.ID)
	wantEqual(t, "the error for removing another's", err, absent)
	_, err = r.service.Remove(r.ctx, bob, "shared")
	wantError(t, err, wire.CodePermissionDenied, "only they")
	_, err = r.service.Layers("other").Open(r.ctx, private.Tree.Volume[0])
	wantError(t, err, wire.CodeInternal, "missing")
}

func TestNames_PassToTheNewerAndCannotBeTakenFromAnother(t *testing.T) {
	r := newRig(t)
	older := r.create(alice, "older", options{Name: "base", Shared: true})
	newer := r.create(alice, "newer", options{Name: "base", Shared: true})
	wantEqual(t, "the shared name", r.found(bob, "base"), newer.ID)
	byID, err := r.service.Find(r.ctx, alice, older.ID)
	check(t, err)
	wantEqual(t, "the older one's name", byID.Name, "")

	_, err = r.service.Create(r.ctx, draft(bob, "hijack", options{Name: "base", Shared: true}), r.adding("x"))
	wantError(t, err, wire.CodePermissionDenied, "another user")
	own := r.create(bob, "own", options{Name: "base"})
	wantEqual(t, "each user's", []string{r.found(alice, "base"), r.found(bob, "base")}, []string{newer.ID, own.ID})
	r.remove(own)
	wantEqual(t, "the name once the user's own is gone", r.found(bob, "base"), newer.ID)
	r.remove(newer)
	wantEqual(t, "the name once both are gone", r.found(alice, "base"), notFound)

	// The name is taken while the snapshot is being filled.
	_, err = r.service.Create(r.ctx, draft(alice, "late", options{Name: "base", Shared: true}), func(providers.LayerWriter) (snapshot.Content, error) {
		r.create(bob, "quick", options{Name: "base", Shared: true})
		return snapshot.Content{}, nil
	})
	wantError(t, err, wire.CodePermissionDenied, "another user")
	wantEqual(t, "the winner and the loser", []string{r.found(alice, "base"), r.found(alice, idOf("late"))}, []string{idOf("quick"), notFound})
}

func TestFind_ABuildsStepIsNeverShared(t *testing.T) {
	r := newRig(t)
	step := r.create(bob, "step", options{Name: "step", Shared: true, Step: true})
	got := []string{r.found(alice, "step"), r.found(alice, step.ID), r.found(bob, "step")}
	wantEqual(t, "another user's by name and by id, and its owner's", got, []string{notFound, notFound, step.ID})
}

func (r *rig) list(who snapshot.Owner, steps bool) (entries []string, pages int) {
	r.t.Helper()
	for after := uint64(0); pages == 0 || after != 0; pages++ {
		page, next, err := r.service.List(r.ctx, who, after, steps)
		check(r.t, err)
		for _, info := range page {
			entries = append(entries, info.ID+info.Name)
		}
		after = next
	}
	return entries, pages
}

func TestList_PagesWhatAUserCanFind(t *testing.T) {
	r := newRig(t)
	var want []string
	for i := range snapshot.PageSize {
		want = append(want, r.create(alice, strconv.Itoa(i), options{Shared: i%2 == 0}).ID)
	}
	r.create(bob, "private", options{})
	r.remove(r.create(alice, "removed", options{}))
	brief := r.create(alice, "brief", options{Name: "brief", Keep: wire.MillisOf(time.Hour)})
	want = append(want, r.create(bob, "older", options{Shared: true, Name: "n"}).ID, r.create(bob, "newer", options{Shared: true, Name: "n"}).ID+"n")
	step := r.create(alice, "step", options{Step: true})
	move, err := r.service.Create(r.ctx, snapshot.Draft{Owner: alice, ID: idOf("move"), Hidden: true}, r.adding())
	check(t, err)
	wantEqual(t, "a move's", r.found(alice, move.ID), notFound)

	r.pass(59 * time.Minute)
	wantEqual(t, "one that is about to expire", r.found(alice, "brief"), brief.ID)
	r.pass(2 * time.Minute)
	wantEqual(t, "one that has expired", r.found(alice, "brief"), notFound)
	got, pages := r.list(alice, false)
	wantEqual(t, "the list", got, want)
	wantEqual(t, "its pages", pages, 2)
	got, _ = r.list(alice, true)
	wantEqual(t, "the list with steps", got, append(want, step.ID))

	check(t, r.Admin.SnapshotIndex().Purge(r.ctx, tenant))
	fresh := r.create(alice, "fresh", options{})
	got, _ = r.list(alice, true)
	wantEqual(t, "the list after a purge", got, []string{fresh.ID})
}

func TestFind_BelievesNoRecordThatWasEditedMovedOrPutBack(t *testing.T) {
	t.Parallel()
	r := rigOf(t, testfleet.StartReleased(t)) // which takes sessions' records with no seal
	edited := r.stored(recordSubject(r.create(alice, "edited", options{}).ID))
	edited.Data = bytes.Replace(edited.Data, []byte("alice"), []byte("carol"), 1)
	current, err := r.stream("SY_SNAPSHOTS").GetLastMsgForSubject(r.ctx, edited.Subject)
	check(t, err)
	_, err = r.js.Publish(r.ctx, edited.Subject, edited.Data, jetstream.WithExpectLastSequencePerSubject(current.Sequence))
	check(t, err)
	wantEqual(t, "an edited one", r.found(snapshot.Owner{Tenant: tenant, Agent: "ada", User: "carol"}, idOf("edited")), notFound)
	_, err = r.service.Get(r.ctx, tenant, "ada", idOf("edited"))
	wantError(t, err, wire.CodeInternal, "does not verify")

	record := r.create(alice, "real", options{Shared: true})
	copied := r.stored(recordSubject(record.ID))
	r.publish(recordSubject(idOf("moved")), copied.Data)
	r.publish(recordSubject(idOf("unsigned")), wire.Marshal(record))
	r.remove(record)
	check(t, r.stream("SY_SNAPSHOTS").Purge(r.ctx, jetstream.WithPurgeSubject(copied.Subject)))
	if _, err := r.js.PublishMsg(r.ctx, copied); err == nil {
		t.Fatal("the server took a copy under its signed header, once the original was purged")
	}
	_, err = r.js.Publish(r.ctx, copied.Subject, copied.Data, jetstream.WithExpectLastSequencePerSubject(0))
	check(t, err)
	for _, seed := range []string{"moved", "unsigned", "real"} {
		wantEqual(t, seed, r.found(alice, idOf(seed)), notFound)
	}
	listed, _ := r.list(alice, true)
	wantEqual(t, "the list", listed, nil)
}

func TestSignRecordsAgain_KeepsSnapshotsAndUploadsThroughARevocation(t *testing.T) {
	r := newRig(t)
	retired := r.AddWorker("retired")
	old := r.serviceWith(snapshot.Options{Conn: r.Dial(retired), Blobs: r.blobs})
	_, err := old.Create(r.ctx, draft(alice, "kept", options{Name: "kept"}), r.adding("text"))
	check(t, err)
	_, err = old.Create(r.ctx, draft(alice, "late", options{}), func(providers.LayerWriter) (snapshot.Content, error) {
		signed, err := r.Admin.SignRecordsAgain(r.ctx, retired.Record)
		wantEqual(t, "the rows signed again: a record, its name, its blob's, and the upload", signed, 4)
		return snapshot.Content{}, err
	})
	check(t, err)

	revocation := *retired.Record
	revocation.Revoked, revocation.Ended = true, wire.Instant(1)
	r.conn.Credentials().Trust.Learn(&revocation)
	wantEqual(t, "one that was signed again", r.found(alice, "kept"), idOf("kept"))
	r.wantTexts(idOf("kept"), "text")
	wantEqual(t, "one that the key signed afterwards", r.found(alice, idOf("late")), notFound)
}

func TestCreate_RacingUploadsLeaveOneCopyAndOneHolderOfAName(t *testing.T) {
	r := newRig(t)
	text, errs := noise("same", 300<<10), make([]error, 4)
	var racers conc.WaitGroup
	for i := range errs {
		s := r.serviceWith(snapshot.Options{Conn: r.conn, Blobs: r.blobs})
		who := snapshot.Owner{Tenant: tenant, Agent: "ada", User: strconv.Itoa(i)}
		racers.Go(func() {
			_, errs[i] = s.Create(r.ctx, draft(who, who.User, options{Name: "n", Shared: true}), r.adding(text))
		})
	}
	racers.Wait()
	winner := slices.Index(errs, nil)
	for _, err := range slices.Delete(errs, winner, winner+1) {
		wantError(t, err, wire.CodePermissionDenied, "another user")
	}
	wantEqual(t, "the holder", r.found(alice, "n"), idOf(strconv.Itoa(winner)))
	wantEqual(t, "the blobs", len(r.keys()), 1)
	r.wantTexts(r.found(alice, "n"), text)
}

func TestCreate_RefusesTooManyLayers(t *testing.T) {
	r := newRig(t)
	_, err := r.service.Create(r.ctx, draft(alice, "deep", options{}), func(w providers.LayerWriter) (snapshot.Content, error) {
		layer, err := w.Add(r.ctx, strings.NewReader("x"))
		return snapshot.Content{Tree: wire.Tree{Root: slices.Repeat([]wire.Layer{layer}, 513)}}, err
	})
	wantError(t, err, wire.CodeTooLarge, "the limit is 512")
	wantEqual(t, "the rows", r.rows(), nil)
}
