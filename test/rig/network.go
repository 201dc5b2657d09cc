package rig

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

// A Network has a Proxy on every link of a Cluster.
type Network struct {
	clients []*Proxy
	routes  map[[2]int]*Proxy // by the server that dials, and the one that listens
}

// StartBehindProxies starts the servers so that clients and peers reach them only through proxies.
func (c *Cluster) StartBehindProxies() *Network {
	c.t.Helper()
	n := &Network{routes: map[[2]int]*Proxy{}}
	// Servers also dial the addresses that their peers advertise, which must not lead around the proxies.
	nowhere := NewProxy(c.t, "127.0.0.1:0", "")
	nowhere.Set(Reset)
	for i := range c.servers {
		public, hidden := c.addresses[i], FreeAddress()
		c.addresses[i], n.clients = hidden, append(n.clients, NewProxy(c.t, public, hidden))
		c.edit(i, "node.conf", strconv.Quote(public), strconv.Quote(hidden))
		c.edit(i, "nats.conf", "no_advertise: true", "no_advertise: true\nadvertise: "+strconv.Quote(nowhere.Address))
		for peer := range c.servers {
			if _, route := c.Addresses(peer); peer != i {
				n.routes[[2]int{i, peer}] = NewProxy(c.t, "127.0.0.1:0", route)
				c.edit(i, "node.conf", "@"+route, "@"+n.routes[[2]int{i, peer}].Address)
			}
		}
		c.Start(i)
	}
	return n
}

func (c *Cluster) edit(server int, file, old, text string) {
	c.t.Helper()
	path := filepath.Join(c.Folder(server), file)
	before, after, found := strings.Cut(string(c.read(path)), old)
	if !found {
		c.t.Fatalf("%s lacks %s", path, old)
	}
	testfleet.Check(c.t, os.WriteFile(path, []byte(before+text+after), 0o600))
}

// Busiest returns the server that has the most clients.
func (n *Network) Busiest() (server int) {
	for i, p := range n.clients {
		if p.connections.Load() > n.clients[server].connections.Load() {
			server = i
		}
	}
	return server
}

// SetClients changes the link between a server and its clients.
func (n *Network) SetClients(server int, state LinkState) { n.clients[server].Set(state) }

// SetRoute changes the link between two servers.
func (n *Network) SetRoute(a, b int, state LinkState) {
	n.routes[[2]int{a, b}].Set(state)
	n.routes[[2]int{b, a}].Set(state)
}

// SetPeers changes the links between a server and all others.
func (n *Network) SetPeers(server int, state LinkState) {
	for peer := range n.clients {
		if peer != server {
			n.SetRoute(server, peer, state)
		}
	}
}

// AgentBehindProxy returns a copy of the first agent's credentials that reaches one server, over a link of its own.
func (c *Cluster) AgentBehindProxy(server int) (credentials string, link *Proxy) {
	c.t.Helper()
	return c.BehindProxy(c.Agent(), server)
}

// BehindProxy is AgentBehindProxy for any member's credentials.
func (c *Cluster) BehindProxy(member string, server int) (credentials string, link *Proxy) {
	c.t.Helper()
	link = NewProxy(c.t, "127.0.0.1:0", c.addresses[server])
	var file map[string]any
	testfleet.Check(c.t, json.Unmarshal(c.read(member), &file))
	file["urls"] = []string{"tls://" + link.Address}
	text, err := json.Marshal(file)
	testfleet.Check(c.t, err)
	credentials = filepath.Join(c.t.TempDir(), "member.creds")
	testfleet.Check(c.t, os.WriteFile(credentials, text, 0o600))
	return credentials, link
}
