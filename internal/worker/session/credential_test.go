package session_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var removeCredential = wire.ExecutionRequest{Op: wire.OpCredential, Credential: "git", Remove: true}

// The jobs before a destroy may be another user's.
func TestCredential_WaitsForAnEarlierDestroyUnlessItRemoves(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tr := &trial{guest: true, scenario: scenario{subject: setCredential}}
		tr.setUp(t)
		worker := tr.fleet.take("")
		tr.fleet.publish(seal("old", setCredential))
		for i := range 10 { // of a second each
			tr.fleet.publish(seal(fmt.Sprint(i), *command))
		}
		tr.fleet.publish(seal("destroy", wire.ExecutionRequest{Op: wire.OpDestroy}))
		tr.fleet.publish(seal("rm", removeCredential))
		tr.fleet.publish(seal("new", setCredential))
		done := tr.serve(t, worker)
		time.Sleep(3 * time.Second)
		if record := worker.Record(); record.Sandbox == nil || len(record.Credentials) > 0 {
			t.Errorf("during the earlier jobs the record is %+v, want a sandbox and no credential", record)
		}
		<-done
		if record := worker.Record(); record.Sandbox != nil || record.Credential("git") == nil {
			t.Errorf("in the end the record is %+v, want a credential and no sandbox", record)
		}
	})
}

func TestCredential_RefusesAValueThatTheBrokerMustNotUse(t *testing.T) {
	t.Parallel()
	type sealing struct {
		wire.Binding
		value  string
		life   time.Duration
		secret []byte
		extra  time.Duration // added to its end afterwards
		held   int           // by the session already
	}
	for name, c := range map[string]struct {
		change func(*sealing)
		want   wire.Code
	}{
		"a sound one":           {func(s *sealing) { s.held = wire.MaxCredentials - 1 }, ""},
		"one too many":          {func(s *sealing) { s.held = wire.MaxCredentials }, wire.CodeQuotaExceeded},
		"another session's":     {func(s *sealing) { s.Scope[0]++ }, wire.CodeInvalidRequest},
		"lengthened":            {func(s *sealing) { s.life, s.extra = time.Minute, time.Minute }, wire.CodeInvalidRequest},
		"longer than it says":   {func(s *sealing) { s.life = 48 * time.Hour }, wire.CodeInvalidRequest},
		"ended":                 {func(s *sealing) { s.life = -time.Second }, wire.CodeExpired},
		"for other workers":     {func(s *sealing) { s.secret = []byte("other") }, wire.CodeSessionUnavailable},
		"with a second header":  {func(s *sealing) { s.value = "a\r\nHost: b" }, wire.CodeInvalidRequest},
		"over the limit's size": {func(s *sealing) { s.value = fmt.Sprintf("%0*d", wire.MaxCredentialBytes+1, 0) }, wire.CodeTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := sealing{Binding: wire.Binding{Tenant: place.Tenant, Scope: place.Scope, Name: "git"}, value: "token", life: time.Hour, secret: fleetSecret}
				c.change(&s)
				tr, request := &trial{guest: true, scenario: scenario{subject: setCredential}}, setCredential
				tr.setUp(t)
				sealed, err := s.Seal(s.value, wire.InstantOf(time.Now().Add(s.life)), []wire.SealingKey{wire.DeriveOpeningKey(s.secret).Public()})
				check(t, err)
				sealed.Ends, request.Sealed = wire.InstantOf(sealed.Ends.Time().Add(s.extra)), sealed
				var record queue.Record
				for i := range s.held {
					record.Credentials = append(record.Credentials, queue.Credential{Name: fmt.Sprint("c", i), Value: *sealed})
				}
				tr.fleet.record = wire.Marshal(record)
				worker := tr.fleet.take("")
				tr.fleet.publish(seal(subjectID, request))
				<-tr.serve(t, worker)
				var got wire.Code
				if why := tr.result(t, subjectID).Error; why != nil {
					got = why.Code
				}
				if stored := worker.Record().Credential("git") != nil; got != c.want || stored != (c.want == "") {
					t.Errorf("got %q, and stored: %v; want %q", got, stored, c.want)
				}
			})
		})
	}
}

func TestSandboxThatCanMove_StartsWithACAThatAllItsWorkersHave(t *testing.T) {
	t.Parallel()
	peer := func(profile string, protocol, generation int) *wire.Advert {
		key := wire.KeyRecord{Role: wire.RoleWorker, SecretGeneration: generation}
		return &wire.Advert{Protocol: protocol, Profiles: []wire.Profile{{Name: profile}}, Signer: key.Seal(rootKey)}
	}
	for want, adverts := range [][]*wire.Advert{
		0: {peer("default", wire.Protocol5, 2)},
		1: {peer("default", wire.Protocol8, 2), peer("default", wire.Protocol8, 1)},
		2: {peer("default", wire.Protocol8, 3), peer("other", wire.Protocol8, 0)},
	} {
		synctest.Test(t, func(t *testing.T) {
			tr := &trial{guest: true, laterSecrets: [][]byte{agentKey.Seed(), workerSigner.Key.Seed()}, adverts: adverts}
			tr.setUp(t)
			worker := tr.fleet.take("")
			tr.fleet.publish(seal(subjectID, *command))
			<-tr.serve(t, worker)
			if got := worker.Record().Sandbox.Authority; got != want {
				t.Errorf("it started with the CA of generation %d, want %d", got, want)
			}
		})
	}
}
