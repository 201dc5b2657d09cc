// Command gateway lets agents use a fleet over HTTP: with E2B's SDKs, or as MCP tools.
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/agent/gateway"
	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/common/cli"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
)

// shutdownTimeout is how long calls may go on after a signal. Jobs outlive it in any case.
const shutdownTimeout = 10 * time.Second

type flags struct {
	Listen      string           `default:"127.0.0.1:8780" placeholder:"ADDR" help:"Where to listen: ${default} unless set. With no host, that is loopback too."`
	APIKeyFile  string           `required:"" name:"api-key-file" placeholder:"FILE" help:"A key on each line, and after it any path of an agent's credentials. A missing file is made, with one key."`
	AllowOrigin []string         `placeholder:"ORIGIN" help:"A web page that may call, such as https://app.example.com; may be repeated."`
	TLSCert     string           `name:"tls-cert" and:"tls" placeholder:"FILE" help:"Serve TLS, with this certificate chain in PEM."`
	TLSKey      string           `name:"tls-key" and:"tls" placeholder:"FILE" help:"Its private key."`
	Version     kong.VersionFlag `help:"Print the version."`
}

func main() {
	var f flags
	parser := cli.New(&f, "gateway", "Serves E2B's API, and MCP at /mcp, on a Sandyard fleet.\n\nExample: gateway --api-key-file keys")
	if _, err := cli.Parse(parser, os.Args[1:]); err != nil {
		say(err.Error())
		os.Exit(2)
	}
	if err := f.serve(); err != nil {
		say(err.Error())
		os.Exit(1)
	}
}

func say(line string) { fmt.Fprintln(os.Stderr, "gateway:", display.Text(line)) }

func (f *flags) listen() (listener net.Listener, scheme string, err error) {
	if host, port, err := net.SplitHostPort(f.Listen); err == nil && host == "" {
		f.Listen = net.JoinHostPort("127.0.0.1", port)
	}
	if f.TLSCert == "" {
		listener, err = net.Listen("tcp", f.Listen)
		return listener, "http", err
	}
	chain, chainErr := statedir.ReadSmall(f.TLSCert)
	key, keyErr := statedir.ReadSmall(f.TLSKey)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return nil, "", err
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, "", err
	}
	listener, err = tls.Listen("tcp", f.Listen, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}})
	return listener, "https", err
}

func (f *flags) serve() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, scheme, err := f.listen()
	if err != nil {
		return err
	}
	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if !loopback && scheme == "http" {
		say("warning: keys and files cross the network in the clear; set --tls-cert, or put a proxy with TLS in front")
	}
	agents, err := connectKeys(ctx, f.APIKeyFile, loopback) // the exit closes their connections
	if err != nil {
		return err
	}
	log := zerolog.New(display.JSON(os.Stderr)).With().Timestamp().Logger()
	server := &http.Server{
		Handler:           gateway.New(gateway.Config{Keys: auth.NewKeys(agents), Origins: f.AllowOrigin, LoopbackOnly: loopback && scheme == "http", Log: log}),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	say("listening on " + scheme + "://" + listener.Addr().String())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	stop()
	closing, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(closing); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}
