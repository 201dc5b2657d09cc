// Package natsserver embeds a one-node JetStream server, with the same
// configuration as a real fleet's.
package natsserver

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/natsconf"
)

// A Server is a running NATS server.
type Server struct{ nats *server.Server }

// Start starts from a folder that natsconf has written, and returns once the server takes connections.
func Start(dir string, out zerolog.Logger) (*Server, error) {
	options, err := server.ProcessConfigFile(filepath.Join(dir, natsconf.Main))
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	options.NoSigs = true
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	log := &logger{log: out.With().Str("part", "nats").Logger(), fatal: make(chan error, 1)}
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

// Address returns the host and port.
func (s *Server) Address() string { return s.nats.Addr().String() }

// Dial connects from within this process, which saves the kernel's part.
func (s *Server) Dial() (net.Conn, error) { return s.nats.InProcessConn() }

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
