//go:build limits

package limits

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// withOthers returns count records: the last ones, and before them copies of model with NATS keys of their own.
func withOthers(t *testing.T, model wire.KeyRecord, count int, last ...*wire.KeyRecord) (records []*wire.KeyRecord) {
	t.Helper()
	for range count - len(last) {
		r, prefix := model, nkeys.PrefixByteUser
		field := &r.NATSUser
		if r.NATSIssuer != "" {
			field, prefix = &r.NATSIssuer, nkeys.PrefixByteAccount
		}
		key, err := nkeys.Encode(prefix, wire.GenerateKey().Seed())
		testfleet.Check(t, err)
		*field, records = string(key), append(records, &r)
	}
	return append(records, last...)
}

func TestKeysInAnAccount(t *testing.T) {
	fleet := testfleet.Start(t)
	issuer, err := authority.NewIssuer(fleet.Operator.Credentials)
	testfleet.Check(t, err)
	file, err := issuer.Issue(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.Tenant, Name: "listed"})
	testfleet.Check(t, err)
	listed, err := file.Open(wire.RoleAgent)
	testfleet.Check(t, err)
	agent, active, worker := fleet.Agent("revoked"), fleet.Agent("active"), fleet.AddWorker("revoked")
	agent.Record.Revoked, worker.Record.Revoked = true, true

	records := append(withOthers(t, *agent.Record, authority.MaxRevocations, agent.Record), withOthers(t, *listed.Record, authority.MaxKeys, listed.Record)...)
	accounts, err := issuer.Tenant(testfleet.Tenant, append(records, active.Record))
	testfleet.Check(t, err)
	_, own, err := issuer.Own(withOthers(t, *worker.Record, authority.MaxKeys, fleet.Operator.Record, worker.Record))
	testfleet.Check(t, err)
	for _, account := range append(accounts, own) {
		testfleet.Check(t, fleet.Admin.Servers().PushAccount(testfleet.Context(t), account.JWT))
	}
	for _, revoked := range []testfleet.Member{agent, worker} {
		if _, err := queue.Dial(queue.DialOptions{Credentials: revoked.Credentials}); wire.CodeOf(err) != wire.CodeUnauthenticated {
			t.Errorf("the revoked %s connects with the error %v, want unauthenticated", revoked.Role, err)
		}
	}
	fleet.Dial(active)
	fleet.Dial(testfleet.Member{Credentials: listed})
}

func TestLiveKeysOfATenant(t *testing.T) {
	fleet, ctx, dir := testfleet.Start(t), t.Context(), t.TempDir()
	issuer, err := authority.NewIssuer(fleet.Operator.Credentials)
	testfleet.Check(t, err)
	record := wire.KeyRecord{Tenant: testfleet.Tenant, Name: "agent"}
	writers := pool.New().WithMaxGoroutines(32).WithErrors().WithFirstError()
	for range authority.MaxKeys - 1 {
		writers.Go(func() error {
			file, err := issuer.Issue(wire.GenerateKey(), record)
			if err != nil {
				return err
			}
			return fleet.Admin.Directory().PutKey(ctx, file.KeyRecord)
		})
	}
	testfleet.Check(t, writers.Wait())
	admin, err := operator.Connect(ctx, fleet.Operator.Path, nil)
	testfleet.Check(t, err)
	defer admin.Close()
	_, err = admin.Keys().Add(ctx, record, 0, filepath.Join(dir, "last"))
	testfleet.Check(t, err)
	last, err := creds.Load(filepath.Join(dir, "last"), wire.RoleAgent)
	testfleet.Check(t, err)
	fleet.Dial(testfleet.Member{Credentials: last})
	if _, err := admin.Keys().Add(ctx, record, 0, filepath.Join(dir, "over")); err == nil || !strings.Contains(err.Error(), "is full") {
		t.Errorf("one key more has the error %v, want a full account", err)
	}
}
