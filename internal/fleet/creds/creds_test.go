package creds_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// With an empty secret, anyone could derive a sandbox's CA.
func TestOpen_RefusesAWorkerWithNoFleetSecret(t *testing.T) {
	t.Parallel()
	root, err := authority.New(authority.NewSecret())
	if err != nil {
		t.Fatal(err)
	}
	file, err := root.Issue(wire.GenerateKey(), wire.KeyRecord{Role: wire.RoleWorker, Name: "worker"}, creds.Servers{URLs: []string{"nats://unused"}})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := file.Open(wire.RoleWorker); err != nil {
		t.Fatalf("Open of the file as issued: %v", err)
	}
	file.FleetSecret = nil
	if _, err := file.Open(wire.RoleWorker); err == nil || !strings.Contains(err.Error(), "fleet_secret") {
		t.Errorf("Open error = %v, want one that names fleet_secret", err)
	}
}
