package operator_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const pushSubject = "sy.servers.accounts"

func operatorAt(t *testing.T, path string) *operator.Fleet {
	t.Helper()
	admin, err := operator.Connect(testfleet.Context(t), path, nil)
	testfleet.Check(t, err)
	t.Cleanup(admin.Close)
	return admin
}

func memberAt(t *testing.T, path string, role wire.Role) testfleet.Member {
	t.Helper()
	c, err := creds.Load(path, role)
	testfleet.Check(t, err)
	return testfleet.Member{Path: path, Credentials: c}
}

func issueAgent(t *testing.T, admin *operator.Fleet, name string) testfleet.Member {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	_, err := admin.Keys().Add(testfleet.Context(t), wire.KeyRecord{Tenant: testfleet.Tenant, Name: name}, 0, path)
	testfleet.Check(t, err)
	return memberAt(t, path, wire.RoleAgent)
}

// A rawUser reaches NATS past Sandyard's own code.
type rawUser struct{ jwt, seed string }

func userOf(m testfleet.Member) rawUser { return rawUser{m.NATSJWT, m.NATSSeed} }

func (u rawUser) connect(t *testing.T, fleet *testfleet.Fleet, options ...nats.Option) (*nats.Conn, error) {
	nc, err := nats.Connect(fleet.URL, append(options, nats.UserJWTAndSeed(u.jwt, u.seed), nats.NoReconnect())...)
	if err == nil {
		t.Cleanup(nc.Close)
	}
	return nc, err
}

func keyOf(t *testing.T, seed string) (nkeys.KeyPair, string) {
	t.Helper()
	pair, err := nkeys.FromSeed([]byte(seed))
	testfleet.Check(t, err)
	public, err := pair.PublicKey()
	testfleet.Check(t, err)
	return pair, public
}

func newSeed(t *testing.T, prefix nkeys.PrefixByte) string {
	t.Helper()
	seed, err := nkeys.EncodeSeed(prefix, wire.GenerateKey().Seed())
	testfleet.Check(t, err)
	return string(seed)
}

// mint makes a user of an account, with no limits.
func mint(t *testing.T, signerSeed, account string) rawUser {
	t.Helper()
	seed := newSeed(t, nkeys.PrefixByteUser)
	_, user := keyOf(t, seed)
	signer, public := keyOf(t, signerSeed)
	claims := jwt.NewUserClaims(user)
	if public != account {
		claims.IssuerAccount = account
	}
	token, err := claims.Encode(signer)
	testfleet.Check(t, err)
	return rawUser{token, seed}
}

func TestRevokeOperator_NothingInItsFileGetsBackIn(t *testing.T) {
	t.Parallel()
	fleet, ctx := testfleet.Start(t), testfleet.Context(t)
	alice := fleet.AddOperator("alice")
	agent := issueAgent(t, operatorAt(t, alice.Path), "coder")
	keys := alice.AccountKeys
	if alice.AccountsSecret != nil {
		t.Fatal("a new operator's file has the accounts_secret")
	}

	// While it may, it plants a key in the system's account, and an account of its own that reads all results.
	plantedSeed := newSeed(t, nkeys.PrefixByteAccount)
	_, planted := keyOf(t, plantedSeed)
	signer, _ := keyOf(t, keys.SignerSeed)
	grantor, _ := keyOf(t, keys.GrantorSeed)
	issuer, err := authority.NewIssuer(alice.Credentials)
	testfleet.Check(t, err)
	honest, _, err := issuer.Own(nil)
	testfleet.Check(t, err)
	system, err := jwt.DecodeAccountClaims(honest.JWT)
	testfleet.Check(t, err)
	system.SigningKeys.Add(planted)
	const events = "sy.event.*.*.*.*"
	grant := jwt.NewActivationClaims(planted)
	grant.ImportSubject, grant.ImportType, grant.IssuerAccount = events, jwt.Stream, keys.Fleet
	token, err := grant.Encode(grantor)
	testfleet.Check(t, err)
	own := jwt.NewAccountClaims(planted)
	own.Imports.Add(&jwt.Import{Account: keys.Fleet, Subject: events, Type: jwt.Stream, Token: token})
	for _, claims := range []*jwt.AccountClaims{own, system} {
		account, err := claims.Encode(signer)
		testfleet.Check(t, err)
		testfleet.Check(t, fleet.Dial(alice).Servers().PushAccount(ctx, account))
	}
	users := map[string]rawUser{
		"its own user": userOf(alice), "a user of the fleet's account": mint(t, keys.GrantorSeed, keys.Fleet), "a user of the system's": mint(t, plantedSeed, keys.System),
	}
	open := map[string]*nats.Conn{}
	for what, user := range users {
		open[what], err = user.connect(t, fleet)
		testfleet.Check(t, err)
	}
	publisher, err := userOf(fleet.Worker).connect(t, fleet)
	testfleet.Check(t, err)
	hears := func(user rawUser) bool {
		nc, err := user.connect(t, fleet)
		testfleet.Check(t, err)
		sub, err := nc.SubscribeSync("sy.event.acme.coder.*.*")
		testfleet.Check(t, errors.Join(err, nc.Flush(), publisher.Publish("sy.event.acme.coder.a.b", nil), publisher.Flush(), nc.Flush()))
		count, _, err := sub.Pending()
		testfleet.Check(t, err)
		return count > 0
	}
	spy := mint(t, plantedSeed, planted)
	if !hears(spy) {
		t.Fatal("the planted account hears nothing even before the revocation")
	}

	_, err = operatorAt(t, fleet.Operator.Path).Revocations().RevokeOperator(ctx, fleet.Root, "alice")
	testfleet.Check(t, err)

	tenant, err := jwt.DecodeUserClaims(agent.NATSJWT)
	testfleet.Check(t, err)
	users["a user of a tenant's"] = mint(t, keys.GrantorSeed, tenant.IssuerAccount)
	for what, nc := range open {
		testfleet.Await(t, "NATS to drop "+what, nc.IsClosed)
	}
	for what, user := range users {
		if _, err := user.connect(t, fleet); !errors.Is(err, nats.ErrAuthorization) && !errors.Is(err, nats.ErrAuthRevoked) {
			t.Errorf("%s connects with the error %v, want a refusal", what, err)
		}
	}
	if hears(spy) {
		t.Error("the planted account still hears results")
	}
	if !hears(userOf(agent)) {
		t.Error("the agent that the revoked operator added hears no results")
	}
}

func TestWorker_CannotPushAnAccount(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	agent := fleet.Agent("coder")
	issuer, err := authority.NewIssuer(fleet.Operator.Credentials)
	testfleet.Check(t, err)
	revoked := *agent.Record
	revoked.Revoked = true
	accounts, err := issuer.Tenant(testfleet.Tenant, []*wire.KeyRecord{&revoked})
	testfleet.Check(t, err)
	account := []byte(accounts[1].JWT)

	worker, err := userOf(fleet.Worker).connect(t, fleet, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	testfleet.Check(t, err)
	testfleet.Check(t, errors.Join(worker.PublishRequest(pushSubject, nats.NewInbox(), account), worker.Flush()))
	if err := worker.LastError(); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("a worker's push has the error %v, want a permissions violation", err)
	}
	fleet.Dial(agent)

	testfleet.Check(t, fleet.Admin.Servers().PushAccount(testfleet.Context(t), string(account)))
	wantShutOut(t, agent)
}

func TestRevoke_LeavesAnIssuedKeyOutOfTheAccount(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	admin := operatorAt(t, fleet.Operator.Path)
	kept, revoked := issueAgent(t, admin, "kept"), issueAgent(t, admin, "revoked")
	nc, err := userOf(revoked).connect(t, fleet)
	testfleet.Check(t, err)
	testfleet.Check(t, admin.Keys().Revoke(testfleet.Context(t), []queue.Key{{KeyRecord: revoked.Record}}))
	testfleet.Await(t, "NATS to drop the key", nc.IsClosed)
	wantShutOut(t, revoked)
	fleet.Dial(kept)
}

func TestRevokeWorker_ThatDeletedAnOperatorsRecordCutsOffNoTenant(t *testing.T) {
	t.Parallel()
	fleet, ctx := testfleet.Start(t), testfleet.Context(t)
	alice, thief := fleet.AddOperator("alice"), fleet.AddWorker("thief")
	agent := issueAgent(t, operatorAt(t, alice.Path), "coder")
	nc, err := userOf(thief).connect(t, fleet)
	testfleet.Check(t, err)
	_, err = nc.RequestWithContext(ctx, "sy.ctl.key."+alice.Record.Key.String(), nil)
	testfleet.Check(t, err)
	_, err = operatorAt(t, fleet.Operator.Path).Revocations().RevokeWorker(ctx, "thief")
	testfleet.Check(t, err)

	if nc, err = userOf(agent).connect(t, fleet, nats.CustomInboxPrefix("_INBOX.agent.coder")); err == nil {
		_, err = nc.RequestWithContext(ctx, "sy.req.acme.coder."+wire.Digest{}.String(), nil)
	}
	if err != nil {
		t.Errorf("the agent's request does not reach its log: %v", err)
	}
}

func TestAddMember_Refuses(t *testing.T) {
	t.Parallel()
	fleet, dir := testfleet.Start(t), t.TempDir()
	admin := operatorAt(t, fleet.Operator.Path)
	taken := filepath.Join(dir, "taken")
	testfleet.Check(t, os.WriteFile(taken, []byte(strings.Repeat("ab", 32)), 0o600))
	for _, c := range []struct {
		role            wire.Role
		name, out, want string
	}{
		{wire.RoleWorker, "Default", "a", "has a key already"},
		{wire.RoleOperator, "operator", "a", "has a key already"},
		{wire.RoleWorker, "Worker", "a", "is kept for"},
		{wire.RoleWorker, "a.b", "a", "letters, digits"},
		{wire.RoleWorker, "gpu", "taken", "not written over"},
		{wire.RoleWorker, "gpu", "taken/below", "taken"},
	} {
		_, err := admin.Members().Add(testfleet.Context(t), fleet.Root, wire.KeyRecord{Role: c.role, Name: c.name}, filepath.Join(dir, c.out))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("adding the %s %s as %s: error = %v, want %q", c.role, c.name, c.out, err, c.want)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the refusals left the files %v", entries)
	}
	if _, err := admin.Members().Root(taken); err == nil || !strings.Contains(err.Error(), "another fleet") {
		t.Errorf("another fleet's root secret: error = %v", err)
	}
	if _, err := admin.Members().Root(fleet.Operator.Path); err == nil || !strings.Contains(err.Error(), "not a fleet's root.secret") {
		t.Errorf("credentials as a root secret: error = %v", err)
	}
}
