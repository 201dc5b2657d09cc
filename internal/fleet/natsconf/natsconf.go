// Package natsconf writes the folder that one NATS server starts from: a file
// of deploy/nats, and those that it includes.
package natsconf

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	natsfiles "github.com/sandyard-project/sandyard/deploy/nats"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
)

// Main is the file to start the server with.
const Main = "nats.conf"

const routeUser = "route"

// loneDataGuard explains the one way that NATS offers to refuse a start: a file that cannot be written.
const loneDataGuard = `# A cluster deletes the streams of a lone server, which are in the folder data/jetstream. This file
# takes that name, so the server does not start on them. To grow a fleet, use yardctl backup and restore.
`

// A Node describes one server.
type Node struct {
	Name string
	// Listen is HOST:PORT, for clients. Port -1 picks a free one.
	Listen string
	// RouteListen and Routes, the HOST:PORT of every member, make it part of a cluster.
	RouteListen string
	Routes      []string
	// Certificate is needed for a cluster, and for ClientTLS.
	Certificate *authority.Certificate
	ClientTLS   bool
	// StoreLimit is in bytes. Zero leaves it to the server.
	StoreLimit int64
	// Portable makes paths relative, so that the folder can be moved and the server must start in it.
	Portable bool
}

// Write fills dir. The preloaded accounts hold only until operators push others.
func (n Node) Write(dir string, preload authority.Preload) error {
	files := map[string][]byte{Main: natsfiles.Single, "node.conf": n.nodeFile(dir, preload.RoutePassword), "accounts.conf": accountsFile(preload)}
	if len(n.Routes) > 0 {
		files[Main] = natsfiles.Cluster
	}
	if c := n.Certificate; c != nil {
		files["server.pem"], files["server.key"], files["ca.pem"] = c.Chain, c.Key, c.CA
	}
	for name, content := range files {
		if err := statedir.Write(filepath.Join(dir, name), content); err != nil {
			return err
		}
	}
	return nil
}

func (n Node) nodeFile(dir, routePassword string) []byte {
	path := func(name string) string {
		if n.Portable {
			return quote(name)
		}
		return quote(filepath.Join(dir, name))
	}
	var b bytes.Buffer
	fmt.Fprintf(&b, "server_name: %s\nlisten: %s\n", quote(n.Name), quote(n.Listen))
	data := "data"
	if len(n.Routes) > 0 {
		data = "data/cluster"
		fmt.Fprintf(&b, "%spid_file: %s\n", loneDataGuard, path("data/jetstream"))
	}
	fmt.Fprintf(&b, "DATA_PATH: %s\nSTORE_LIMIT: %d\nACCOUNTS_DIR: %s\n", path(data), cmp.Or(n.StoreLimit, -1), path("data/accounts"))
	if n.ClientTLS {
		fmt.Fprintf(&b, "tls {cert_file: %s, key_file: %s}\n", path("server.pem"), path("server.key"))
	}
	if len(n.Routes) > 0 {
		routes := make([]string, len(n.Routes))
		for i, route := range n.Routes {
			routes[i] = quote("nats://" + routeUser + ":" + routePassword + "@" + route)
		}
		fmt.Fprintf(&b, "ROUTE_LISTEN: %s\nROUTES: [%s]\n", quote(n.RouteListen), strings.Join(routes, ", "))
		fmt.Fprintf(&b, "ROUTE_USER: %s\nROUTE_PASSWORD: %s\n", quote(routeUser), quote(routePassword))
		fmt.Fprintf(&b, "CERT_FILE: %s\nKEY_FILE: %s\nCA_FILE: %s\n", path("server.pem"), path("server.key"), path("ca.pem"))
	}
	return b.Bytes()
}

func accountsFile(preload authority.Preload) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "operator: %s\nresolver_preload {\n", quote(preload.Operator))
	for _, account := range preload.Accounts {
		fmt.Fprintf(&b, "  %s: %s\n", account.Key, quote(account.JWT))
	}
	b.WriteString("}\n")
	return b.Bytes()
}

// quote writes a string as NATS reads one, whatever bytes it holds.
func quote(s string) string {
	var b strings.Builder
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\x%02x`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}
