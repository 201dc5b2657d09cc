package rig

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
)

// Folder returns the one that a server starts in.
func (c *Cluster) Folder(server int) string { return filepath.Join(c.Dir, fmt.Sprint("nats-", server)) }

func (c *Cluster) read(path string) []byte {
	c.t.Helper()
	content, err := os.ReadFile(path)
	testfleet.Check(c.t, err)
	return content
}

// Addresses returns where a server listens for clients, and for its peers.
func (c *Cluster) Addresses(server int) (clients, routes string) {
	c.t.Helper()
	settings, err := conf.ParseFile(filepath.Join(c.Folder(server), "node.conf"))
	testfleet.Check(c.t, err)
	return c.addresses[server], fmt.Sprint(settings["ROUTE_LISTEN"])
}

// StartUnder starts the servers with certificates of another CA, which the operator then trusts.
func (c *Cluster) StartUnder(ca *testregistry.CA) {
	c.t.Helper()
	for i := range c.servers {
		certificate := ca.Certificate(c.t)
		key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
		testfleet.Check(c.t, err)
		for name, content := range map[string][]byte{
			"ca.pem":     ca.PEM(),
			"server.pem": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw}),
			"server.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		} {
			testfleet.Check(c.t, os.WriteFile(filepath.Join(c.Folder(i), name), content, 0o600))
		}
		c.Start(i)
	}
	var credentials map[string]any
	testfleet.Check(c.t, json.Unmarshal(c.read(c.Operator()), &credentials))
	credentials["tls_ca"] = string(ca.PEM())
	text, err := json.Marshal(credentials)
	testfleet.Check(c.t, err)
	testfleet.Check(c.t, os.WriteFile(c.Operator(), text, 0o600))
}

// Admits reports whether a server makes a route to one that is not the fleet's, and has a certificate of ca for the same names.
func (c *Cluster) Admits(member int, ca *testregistry.CA) bool {
	c.t.Helper()
	log := filepath.Join(c.Folder(member), "log")
	refusals := func() int { return strings.Count(string(c.read(log)), "authentication error") }
	before := refusals()
	_, route := c.Addresses(member)
	other, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, Routes: []*url.URL{{Scheme: "nats", Host: route}},
		Cluster: server.ClusterOpts{
			Name: "sandyard", Host: "127.0.0.1", Port: server.RANDOM_PORT,
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{ca.Certificate(c.t)}, RootCAs: ca.Pool()},
		},
	})
	testfleet.Check(c.t, err)
	other.Start()
	defer other.WaitForShutdown()
	defer other.Shutdown()
	// A member tells only a server that it has admitted about the others.
	joined := func() bool { return other.NumRemotes() > 1 }
	testfleet.Await(c.t, "the route to be made or refused", func() bool { return joined() || refusals() > before })
	return joined()
}
