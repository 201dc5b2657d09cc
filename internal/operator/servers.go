package operator

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/natsconf"
)

// routeOffset gives a server's port for its peers, as 6222 is to 4222.
const routeOffset = 2000

// A ServerPlan describes a fleet's NATS servers.
type ServerPlan struct {
	// URLs has one for each server: tls://HOST[:PORT], or nats:// for no TLS.
	URLs []string
	// Routes holds the HOST:PORT at which each meets its peers. Empty derives them from the URLs.
	Routes []string
	// TLSNames are further names for the certificate.
	TLSNames []string
	// Storage bounds each server's store, in bytes. Zero leaves that to the server.
	Storage int64
}

type address struct {
	host string
	port int
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }

func (a address) loopback() bool { return a.host == "localhost" || net.ParseIP(a.host).IsLoopback() }

// listen keeps a loopback address, and takes any other for a name of the whole host.
func (a address) listen() string {
	if !a.loopback() {
		a.host = "0.0.0.0"
	}
	return a.String()
}

func parseServer(text string) (a address, secure bool, err error) {
	u, err := url.Parse(text)
	if err == nil {
		a.host = u.Hostname()
		a.port, err = strconv.Atoi(cmp.Or(u.Port(), "4222"))
	}
	if err != nil || u.Scheme != "tls" && u.Scheme != "nats" || a.host == "" || a.port < 1 || a.port > 65535 ||
		u.User != nil || len(u.Path) > 1 || u.RawQuery != "" {
		return a, false, fmt.Errorf("a server's URL is tls://HOST:PORT, or nats://HOST:PORT for no TLS, not %.80q", text)
	}
	return a, u.Scheme == "tls", nil
}

// Exposed reports whether clients would reach a server over a network with no TLS.
func (p ServerPlan) Exposed() bool {
	return slices.ContainsFunc(p.URLs, func(text string) bool {
		a, secure, err := parseServer(text)
		return err == nil && !secure && !a.loopback()
	})
}

func (p ServerPlan) nodes(root *authority.Authority) (nodes []natsconf.Node, servers creds.Servers, err error) {
	switch {
	case len(p.URLs) == 0, len(p.URLs) == 2:
		return nil, servers, errors.New("give one URL, or three or more: two servers could not outvote a failed one")
	case len(p.Routes) > 0 && len(p.Routes) != len(p.URLs):
		return nil, servers, errors.New("give a route for each URL, or none")
	}
	hosts := slices.Clone(p.TLSNames)
	var routes []string
	for i, text := range p.URLs {
		a, secure, err := parseServer(text)
		if err != nil {
			return nil, servers, err
		}
		if i > 0 && secure != nodes[0].ClientTLS {
			return nil, servers, errors.New("the URLs must all be tls://, or all nats://")
		}
		node := natsconf.Node{Name: "nats-" + strconv.Itoa(i), Listen: a.listen(), ClientTLS: secure, StoreLimit: p.Storage, Portable: true}
		if slices.Contains(p.URLs[:i], text) {
			return nil, servers, fmt.Errorf("%s is named twice", text)
		}
		hosts = append(hosts, a.host)
		if len(p.URLs) > 1 {
			route, err := p.route(i, a)
			if err != nil {
				return nil, servers, err
			}
			node.RouteListen, routes, hosts = route.listen(), append(routes, route.String()), append(hosts, route.host)
		}
		nodes = append(nodes, node)
	}

	servers.URLs = p.URLs
	if !nodes[0].ClientTLS && len(nodes) == 1 {
		return nodes, servers, nil
	}
	slices.Sort(hosts)
	certificate, err := root.NewCertificate(slices.Compact(hosts))
	if err != nil {
		return nil, servers, fmt.Errorf("make the servers' certificate: %w", err)
	}
	if nodes[0].ClientTLS {
		servers.TLSCA = string(certificate.CA)
	}
	for i := range nodes {
		nodes[i].Certificate, nodes[i].Routes = certificate, routes
	}
	return nodes, servers, nil
}

func (p ServerPlan) route(i int, server address) (address, error) {
	text := address{server.host, server.port + routeOffset}.String()
	if len(p.Routes) > 0 {
		text = p.Routes[i]
	}
	route, _, err := parseServer("nats://" + text)
	if err != nil {
		return route, fmt.Errorf("the route %.80q is not a HOST:PORT; give one for each server with --route", text)
	}
	return route, nil
}
