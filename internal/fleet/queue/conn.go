package queue

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// callTimeout bounds one exchange with the server. A timeout means "unknown".
const callTimeout = 2 * time.Second

// DialOptions say how to reach the fleet.
type DialOptions struct {
	Credentials *creds.Credentials
	// Dial, if set, replaces the connection to the URLs in the credentials.
	Dial func() (net.Conn, error)
	Log  zerolog.Logger
}

// A Conn is a connection to the fleet's NATS servers. It reconnects for ever. An agent
// uses it through an Agent, a worker through a Node, and an operator through its accessors.
type Conn struct {
	nc    *nats.Conn
	js    jetstream.JetStream
	creds *creds.Credentials
	log   zerolog.Logger
	store store

	revocations *Revocations
	refusals    *refusals

	failover     *failover
	stopFailover context.CancelFunc
}

type dialer func() (net.Conn, error)

func (d dialer) Dial(_, _ string) (net.Conn, error) { return d() }

// Dial connects. Its error is a *wire.Error.
func Dial(o DialOptions) (*Conn, error) {
	record, refused := o.Credentials.Record, &refusals{lasting: newSignal()}
	options := []nats.Option{
		nats.Name("sandyard " + string(record.Role) + " " + record.Name),
		nats.UserJWTAndSeed(o.Credentials.NATSJWT, o.Credentials.NATSSeed),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(100 * time.Millisecond),
		nats.ReconnectJitter(100*time.Millisecond, 500*time.Millisecond),
		// What was sent while disconnected must fail now, not arrive when its sender has given up.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(5 * time.Second),
		nats.MaxPingsOutstanding(3),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			o.Log.Debug().Err(err).Msg("NATS reported an error")
			refused.note(err)
		}),
		nats.ReconnectHandler(refused.reconnected),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				o.Log.Info().Err(err).Msg("lost the connection to NATS")
			}
		}),
	}
	if record.Role == wire.RoleAgent {
		options = append(options, nats.CustomInboxPrefix(join(prefixInbox, record.Name)))
	} else {
		options = append(options, nats.IgnoreAuthErrorAbort()) // a server may be back with the right accounts
	}
	if record.Role == wire.RoleReader {
		options = append(options, nats.CustomInboxPrefix(join(prefixReaderInbox, record.Name)))
	}
	if ca := o.Credentials.TLSCA; ca != "" {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(ca)) {
			return nil, wire.Errorf(wire.CodeUnauthenticated, "the credentials' tls_ca holds no certificate")
		}
		options = append(options, nats.Secure(&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}))
	}
	moves := &failover{trouble: newSignal()}
	var dial nats.CustomDialer = moves
	if o.Dial != nil {
		dial = dialer(o.Dial)
	}
	options = append(options, nats.SetCustomDialer(dial), nats.SkipHostLookup())
	urls := strings.Join(o.Credentials.URLs, ",")
	nc, err := nats.Connect(urls, options...)
	if err != nil {
		if refusal := shutOut(record, err); refusal != nil {
			return nil, refusal
		}
		return nil, wire.Errorf(wire.CodeFleetUnavailable, "cannot reach NATS at %s: %v", urls, err)
	}
	js, err := jetstream.NewWithAPIPrefix(nc, apiPrefix(record.Role))
	if err != nil {
		nc.Close()
		return nil, wire.AsError(err, wire.CodeInternal)
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{nc: nc, js: js, creds: o.Credentials, log: o.Log, failover: moves, stopFailover: stop}
	c.store, c.revocations, c.refusals = store{c}, newRevocations(c), refused
	if o.Dial == nil && len(o.Credentials.URLs) > 1 {
		go moves.run(ctx, c)
	}
	return c, nil
}

// shutOut explains a connection that has failed for good, if that is over its key. NATS gives the same refusal for every cause.
// For the second in which a user expires it lets that in and drops it at once, which can end in any error.
func shutOut(key *wire.KeyRecord, err error) error {
	if expired := key.CheckTime(time.Now()); expired != nil {
		return expired
	}
	if !isRefusal(err) {
		return nil
	}
	causes := "revoked or another fleet's"
	if key.Role == wire.RoleAgent {
		causes = "retired, " + causes
	}
	if key.Expires != 0 {
		causes += ", unless the servers' clocks are past their end at " + key.Expires.Time().UTC().Format(time.RFC3339)
	}
	return wire.Errorf(wire.CodeUnauthenticated, "NATS refuses these credentials, which are %s (%v); ask the operator for new ones", causes, err)
}

// Credentials returns those that the connection was made with.
func (c *Conn) Credentials() *creds.Credentials { return c.creds }

// ShutOut returns a *wire.Error if the servers have ended the connection for good, over its credentials.
func (c *Conn) ShutOut() error {
	if !c.nc.IsClosed() {
		return nil
	}
	return shutOut(c.creds.Record, c.nc.LastError())
}

// Connected reports whether the connection is up now.
func (c *Conn) Connected() bool { return c.nc.IsConnected() }

// Close sends what is buffered and disconnects.
func (c *Conn) Close() {
	c.stopFailover()
	c.nc.Close()
}

// Streams returns the fleet's streams.
func (c *Conn) Streams() Streams { return Streams{c} }

// Directory returns the fleet's tenants and keys.
func (c *Conn) Directory() Directory { return Directory{c} }

// Revocations returns what this member knows to be revoked.
func (c *Conn) Revocations() *Revocations { return c.revocations }

// Servers returns the fleet's NATS servers.
func (c *Conn) Servers() Servers { return Servers{c} }

// Nodes returns the fleet's workers.
func (c *Conn) Nodes() Nodes { return Nodes{c} }

// AuditTrail returns the fleet's audit records.
func (c *Conn) AuditTrail() AuditTrail { return AuditTrail{c} }

// Extensions returns the store of all tenants' extensions.
func (c *Conn) Extensions() Extensions { return Extensions{c} }

// SnapshotIndex returns the rows that say what snapshots the tenants have.
func (c *Conn) SnapshotIndex() SnapshotIndex { return SnapshotIndex{c} }

// Catalog returns a new view of the sessions' records.
func (c *Conn) Catalog() *Catalog { return newCatalog(c, true) }

// call makes one request.
func (c *Conn) call(ctx context.Context, subject string, data []byte) (*nats.Msg, error) {
	return c.callWith(ctx, &nats.Msg{Subject: subject, Data: data})
}

func (c *Conn) callWith(ctx context.Context, m *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.nc.RequestMsgWithContext(ctx, m)
}

// gather passes the replies to one request to take, until that returns false or the time is up.
func (c *Conn) gather(ctx context.Context, subject string, data []byte, within time.Duration, take func(*nats.Msg) bool) {
	sub, err := c.nc.SubscribeSync(c.nc.NewInbox())
	if err != nil {
		return
	}
	defer unsubscribe(sub)
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	for err = c.nc.PublishRequest(subject, sub.Subject, data); err == nil; {
		var m *nats.Msg
		if m, err = sub.NextMsgWithContext(ctx); err == nil && !take(m) {
			return
		}
	}
}

// ack and nak may be lost, which costs a redelivery.
func (c *Conn) ack(subject string) { _ = c.nc.Publish(subject, []byte("+ACK")) }

func (c *Conn) nak(subject string, delay time.Duration) {
	_ = c.nc.Publish(subject, fmt.Appendf(nil, `-NAK {"delay":%d}`, delay))
}

// unsubscribe ignores the one error that it can meet, a closed connection.
func unsubscribe(subs ...*nats.Subscription) {
	for _, sub := range subs {
		_ = sub.Unsubscribe()
	}
}

// yesOrNo is the body of a reply: empty for no.
func yesOrNo(yes bool) []byte {
	if yes {
		return []byte("yes")
	}
	return nil
}
