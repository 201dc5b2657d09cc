// Package natsserver embeds a one-node JetStream server, with the same accounts
// and durability as a real fleet's.
package natsserver

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/authority"
)

// Options describe a server.
type Options struct {
	Authority *authority.Authority
	Tenants   []string
	// Dir holds the streams.
	Dir string
	// Port is on the loopback address. Zero picks a free one.
	Port int
	Log  zerolog.Logger
}

// A Server is a running NATS server.
type Server struct{ nats *server.Server }

// Start returns once the server takes connections.
func Start(o Options) (*Server, error) {
	options, err := o.serverOptions()
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	log := &logger{log: o.Log.With().Str("part", "nats").Logger(), fatal: make(chan error, 1)}
	s.SetLogger(log, false, false)
	s.Start()
	select {
	case err = <-log.fatal:
	default:
		if !s.ReadyForConnections(30 * time.Second) {
			err = errors.New("it did not become ready")
		}
	}
	if err != nil {
		s.Shutdown()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return &Server{nats: s}, nil
}

func (o Options) serverOptions() (*server.Options, error) {
	token, err := o.Authority.OperatorJWT()
	if err != nil {
		return nil, err
	}
	operator, err := jwt.DecodeOperatorClaims(token)
	if err != nil {
		return nil, err
	}
	accounts, err := o.Authority.Accounts(o.Tenants...)
	if err != nil {
		return nil, err
	}
	resolver := &server.MemAccResolver{}
	for _, account := range accounts {
		if err := resolver.Store(account.Key, account.JWT); err != nil {
			return nil, err
		}
	}
	port := o.Port
	if port == 0 {
		port = server.RANDOM_PORT
	}
	return &server.Options{
		Host: "127.0.0.1", Port: port, NoSigs: true,
		TrustedOperators: []*jwt.OperatorClaims{operator}, SystemAccount: operator.SystemAccount, AccountResolver: resolver,
		// A claim that is lost in a crash means a second run.
		JetStream: true, StoreDir: o.Dir, SyncAlways: true,
	}, nil
}

// Address returns the host and port.
func (s *Server) Address() string { return s.nats.Addr().String() }

// Clients counts the connections.
func (s *Server) Clients() int { return s.nats.NumClients() }

// Stop returns once the server has shut down.
func (s *Server) Stop() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
}

// logger passes on what an operator would want to know.
type logger struct {
	log   zerolog.Logger
	fatal chan error
}

func (l *logger) Noticef(string, ...any)         {}
func (l *logger) Debugf(string, ...any)          {}
func (l *logger) Tracef(string, ...any)          {}
func (l *logger) Warnf(format string, v ...any)  { l.log.Warn().Msgf(format, v...) }
func (l *logger) Errorf(format string, v ...any) { l.log.Error().Msgf(format, v...) }

func (l *logger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
