package queue_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestAdverts_FitOneMessageWhateverTheFleetsSize(t *testing.T) {
	r := newRig(t)
	r.join("a")
	lease := func(node, profile, digest string) {
		advert := wire.Advert{Node: node, Protocol: 1, Profiles: []wire.Profile{{Name: profile, Digest: digest, Type: strings.Repeat("x", 40<<10)}}}
		r.put("sy.ctl.worker."+node, object{"boot": node, "advert": advert.Seal(r.Worker.Signer)})
	}
	served := func() map[string]int {
		var adverts []*wire.Advert
		testfleet.Await(t, "the adverts, which a busy machine may not read in one try's time", func() bool {
			adverts, _ = r.agent.Adverts(r.ctx, true)
			return len(adverts) > 0
		})
		counts := map[string]int{}
		for _, advert := range adverts {
			counts[advert.Profiles[0].Name]++
		}
		return counts
	}
	for i := range 30 {
		lease("alike"+strconv.Itoa(i), "big", "")
	}
	wantEqual(t, "the adverts of workers that are alike", served(), map[string]int{"p": 1, "big": 1})
	for i := range 30 {
		lease("different"+strconv.Itoa(i), "big", strconv.Itoa(i))
	}
	lease("z", "rare", "")
	wantEqual(t, "the adverts of the last worker's profile", served()["rare"], 1)
}

func TestCatalog_CopiesAWorkersAndSkipsWhatHasEnded(t *testing.T) {
	r := newRig(t)
	const alive, ended = 12, 300
	for i := range alive { // more than one page
		r.putRecord("alive"+strconv.Itoa(i), object{"sandbox": object{"profile": "p", "handle": strings.Repeat("h", 40<<10)}})
	}
	for i := range ended {
		r.putRecord("ended"+strconv.Itoa(i), object{"cursor": 1})
	}
	received := func() uint64 {
		conn := r.Dial(r.Operator)
		all, err := conn.Catalog().All(r.ctx)
		check(t, err)
		wantEqual(t, "the records", len(all), alive)
		return conn.MessagesReceived()
	}
	if got := received(); got < ended {
		t.Errorf("with no worker it took %d messages, want all records", got)
	}
	w := r.join("a")
	visited := 0
	check(t, w.Catalog.Visit(r.ctx, testfleet.Tenant, "ada", 0, func(queue.Place, queue.Record, uint64) bool {
		visited++
		return true
	}))
	wantEqual(t, "the records that a list goes through", visited, alive)
	if got := received(); got > alive {
		t.Errorf("with a worker it took %d messages, want a few", got)
	}
}

func TestParkedEntriesAreAcknowledgedAsTheyAreSettled(t *testing.T) {
	r := newRig(t)
	r.join("a")
	s, first := r.open("s")
	seqs := []uint64{first.Seq}
	for range 39 {
		r.submit("s", "job")
		seqs = append(seqs, receive(r, s.entries).Seq)
	}
	testfleet.Await(t, "all but a few to be parked", func() bool { return s.Parked() == 24 })
	for _, seq := range seqs {
		s.Settle(seq)
	}
	wantEqual(t, "still parked", s.Parked(), 0)
	testfleet.Await(t, "all to be acknowledged", func() bool {
		unsettled, _, err := r.Admin.Streams().Usage(r.ctx, testfleet.Tenant)
		return err == nil && unsettled == 0
	})
}
