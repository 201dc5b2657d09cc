// Package testfleet gives a test a NATS server with a fleet's accounts, and
// credentials for it. The test brings its own workers.
package testfleet

import (
	"context"
	"encoding/hex"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/natsconf"
	"github.com/sandyard-project/sandyard/internal/fleet/natsserver"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The tenants of every test fleet.
const (
	Tenant      = "acme"
	OtherTenant = "globex"
)

// Timeout is the deadline of anything that a test waits for.
const Timeout = 90 * time.Second

// A Fleet is a running server with its streams, and two tenants that have no quotas.
type Fleet struct {
	URL string
	// Worker is the credentials that workers join with, and Operator those of yardctl.
	Worker, Operator Member
	// Root is the fleet's authority, and RootSecret the path of its secret.
	Root       *authority.Authority
	RootSecret string
	// Admin is the operator's connection.
	Admin *queue.Conn
	// Stop shuts the server down early.
	Stop func()

	t      testing.TB
	issuer *authority.Issuer
}

// A Member is a credentials file and what it holds.
type Member struct {
	Path string
	*creds.Credentials
}

// Start starts a server from deploy/nats, which stops when the test ends.
func Start(t testing.TB) *Fleet {
	t.Helper()
	return StartWithStore(t, 0)
}

// StartWithStore is Start for a server that may store only so many bytes.
func StartWithStore(t testing.TB, limit int64) *Fleet {
	t.Helper()
	return start(t, authority.NewSecret(), limit)
}

// StartReleased is Start for a fleet with the first release's keys: Worker is the shared one, and Operator has the accounts_secret.
func StartReleased(t testing.TB) *Fleet {
	t.Helper()
	return start(t, wire.GenerateKey().Seed(), 0)
}

func start(t testing.TB, secret []byte, limit int64) *Fleet {
	t.Helper()
	root, err := authority.New(secret)
	Check(t, err)
	unknown := creds.Servers{URLs: []string{"nats://127.0.0.1:-1"}} // until the server has picked its port
	charter := authority.Charter{Servers: unknown, Operators: []string{"operator"}, Tenants: []queue.Tenant{{Name: Tenant}, {Name: OtherTenant}}}
	first, err := root.Bootstrap(charter)
	Check(t, err)
	dir := t.TempDir()
	Check(t, natsconf.Node{Name: "test", Listen: "127.0.0.1:-1", StoreLimit: limit}.Write(dir, first.Preload))
	server, err := natsserver.Start(dir, zerolog.Nop())
	Check(t, err)
	f := &Fleet{URL: "nats://" + server.Address(), Root: root, RootSecret: filepath.Join(dir, "root.secret"), Stop: sync.OnceFunc(server.Stop), t: t}
	t.Cleanup(f.Stop)
	Check(t, statedir.Write(f.RootSecret, []byte(hex.EncodeToString(secret))))

	charter.Servers, charter.Tenants = creds.Servers{URLs: []string{f.URL}}, nil
	if !root.HasSharedKey() {
		charter.Workers = []string{authority.DefaultPool}
	}
	members, err := root.Bootstrap(charter)
	Check(t, err)
	if root.HasSharedKey() {
		shared, err := root.IssueReleased(wire.RoleWorker, wire.SharedWorkerName, charter.Servers)
		Check(t, err)
		members.Workers = append(members.Workers, shared)
	}
	f.Worker, f.Operator = f.member(members.Workers[0]), f.member(members.Operators[0])
	f.issuer, err = authority.NewIssuer(f.Operator.Credentials)
	Check(t, err)
	f.Admin = f.Dial(f.Operator)
	Check(t, f.Admin.Bootstrap(Context(t), queue.Retention{}))
	for _, name := range []string{Tenant, OtherTenant} {
		Check(t, f.Admin.Directory().PutTenant(Context(t), queue.Tenant{Name: name}))
	}
	return f
}

func (f *Fleet) member(file *creds.File) Member {
	f.t.Helper()
	m := Member{Path: filepath.Join(f.t.TempDir(), "creds")}
	Check(f.t, statedir.Write(m.Path, file.JSON()))
	var err error
	m.Credentials, err = file.Open(file.Role)
	Check(f.t, err)
	return m
}

// AddWorker issues the credentials of a further worker or pool, and stores its record.
func (f *Fleet) AddWorker(name string) Member {
	f.t.Helper()
	return f.addMember(wire.KeyRecord{Role: wire.RoleWorker, Name: name})
}

// AddOperator is AddWorker for an operator.
func (f *Fleet) AddOperator(name string) Member {
	f.t.Helper()
	return f.addMember(wire.KeyRecord{Role: wire.RoleOperator, Name: name})
}

func (f *Fleet) addMember(record wire.KeyRecord) Member {
	f.t.Helper()
	file, err := f.Root.Issue(wire.GenerateKey(), record, f.Operator.Servers)
	Check(f.t, err)
	file.Bootstrap = f.Operator.Bootstrap
	Check(f.t, f.Admin.Directory().PutKey(Context(f.t), file.KeyRecord))
	return f.member(file)
}

// Register issues credentials for an agent's key, and stores its record.
func (f *Fleet) Register(key wire.PrivateKey, record wire.KeyRecord) Member {
	f.t.Helper()
	file, err := f.Root.IssueAgent(f.issuer, key, record)
	Check(f.t, err)
	Check(f.t, f.Admin.Directory().PutKey(Context(f.t), file.KeyRecord))
	return f.member(file)
}

// Agent registers an agent of Tenant that may use every profile.
func (f *Fleet) Agent(name string) Member {
	f.t.Helper()
	return f.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: Tenant, Name: name})
}

// Dial connects as a member, until the test ends.
func (f *Fleet) Dial(m Member) *queue.Conn {
	f.t.Helper()
	conn, err := queue.Dial(queue.DialOptions{Credentials: m.Credentials})
	Check(f.t, err)
	f.t.Cleanup(conn.Close)
	return conn
}

// Context ends after Timeout, or with the test's clean-up.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await polls until a condition holds.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Timeout, what)
		}
	}
}
