// Package testfleet gives a test a NATS server with a fleet's accounts, and
// credentials for it. The test brings its own workers.
package testfleet

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/authority"
	"github.com/sandyard-project/sandyard/internal/creds"
	"github.com/sandyard-project/sandyard/internal/natsserver"
	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/internal/statedir"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The tenants of every test fleet.
const (
	Tenant      = "acme"
	OtherTenant = "globex"
)

// Patience is the deadline of anything that a test waits for.
const Patience = 90 * time.Second

// A Fleet is a running server with its streams.
type Fleet struct {
	Authority *authority.Authority
	URL       string
	// Worker is the credentials that workers join with.
	Worker Member

	t     testing.TB
	admin *queue.Conn
}

// A Member is a credentials file and what it holds.
type Member struct {
	Path string
	*creds.Credentials
}

// Start starts a server, which stops when the test ends.
func Start(t testing.TB) *Fleet {
	t.Helper()
	root, err := authority.New(authority.NewSecret())
	Check(t, err)
	server, err := natsserver.Start(natsserver.Options{Authority: root, Tenants: []string{Tenant, OtherTenant}, Dir: t.TempDir()})
	Check(t, err)
	t.Cleanup(server.Stop)

	f := &Fleet{Authority: root, URL: "nats://" + server.Address(), t: t}
	f.Worker = f.Issue(wire.GenerateKey(), wire.KeyRecord{Role: wire.RoleWorker, Name: "worker"})
	f.admin = f.Dial(f.Worker)
	Check(t, f.admin.EnsureStreams(Context(t)))
	return f
}

// Issue makes credentials, and does not tell the fleet of them.
func (f *Fleet) Issue(key wire.PrivateKey, record wire.KeyRecord) Member {
	f.t.Helper()
	file, err := f.Authority.Issue(key, record, f.URL)
	Check(f.t, err)
	m := Member{Path: filepath.Join(f.t.TempDir(), "creds")}
	Check(f.t, statedir.Write(m.Path, file.JSON()))
	m.Credentials, err = file.Open(record.Role)
	Check(f.t, err)
	return m
}

// Register issues credentials for an agent's key, and stores its record.
func (f *Fleet) Register(key wire.PrivateKey, record wire.KeyRecord) Member {
	f.t.Helper()
	record.Role = wire.RoleAgent
	m := f.Issue(key, record)
	Check(f.t, f.admin.PutKey(Context(f.t), m.Signer.Record))
	return m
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

// Context ends after Patience, or with the test's clean-up.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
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
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}
