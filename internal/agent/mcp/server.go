// Package mcp offers a fleet's sandboxes to a model, as MCP tools.
//
// A Fleet stands for one agent's key, and a server for one end user of it.
// Sessions and tasks live in the fleet and not here, so a server can be made
// for each connection or each request, and served on any transport.
package mcp

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/version"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// defaultWait leaves room for an answer within the 60 s after which most clients give up.
const defaultWait = 45 * time.Second

// greetingTimeout is how long a fleet that is down or starting may hold up the handshake or a list of tools.
const greetingTimeout = 8 * time.Second

// Config says whom a server acts for.
type Config struct {
	Reach
	// User is the end user acted for, if any. No argument reaches another's sessions or tasks.
	User   string
	Groups []string
	// Wait is how long a call waits for a job before it answers with a pending task. Zero means defaultWait.
	Wait time.Duration
	// Log is told of a tool that panics. The zero value discards that.
	Log zerolog.Logger
	// Versions are those of the protocol that are served. Empty means all.
	Versions []string
	// OneRequest says that the server ends with its request, and so cannot tell of a change to its tools.
	OneRequest bool
	// Host is the name that the client gave at its handshake, if another server answered that.
	Host string
}

// Validate refuses a name that would fail every call, which the model could not mend.
func (c Config) Validate() error {
	probe := wire.ExecutionRequest{Op: wire.OpJobs, Profile: "any", Session: c.Session, User: c.User, Groups: c.Groups}
	err := probe.Validate()
	for _, probe.Profile = range c.Profiles {
		err = cmp.Or(err, probe.Validate())
	}
	return err
}

type server struct {
	Config
	fleet    *Fleet
	protocol *sdk.Server

	mu         sync.Mutex
	extensions map[string]string // the descriptions of those tools that are on offer
	hidden     []string          // what the last list of tools left out; nil before the first
}

// NewServer returns a server with all of the tools. It does not reach for the
// fleet until a client asks something, and it answers while the fleet is down.
func NewServer(fleet *Fleet, config Config) *sdk.Server {
	config.Wait = cmp.Or(config.Wait, defaultWait)
	s := &server{Config: config, fleet: fleet}
	s.protocol = sdk.NewServer(&sdk.Implementation{Name: "sandyard", Title: "Sandyard", Version: version.String()}, &sdk.ServerOptions{
		Capabilities:              &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{ListChanged: !config.OneRequest}},
		SupportedProtocolVersions: config.Versions,
		// The tools and the instructions depend on the agent's key.
		SetCacheable: func(_ context.Context, _ sdk.Request, c *sdk.Cacheable) { c.CacheScope = "private" },
	})
	s.addProgramTools()
	s.addFileTools()
	s.addTaskTools()
	s.addBackgroundTools()
	s.addSessionTools()
	s.addSnapshotTools()
	s.protocol.AddReceivingMiddleware(s.survivePanics, suitHost(config.Host), s.followFleet)
	return s.protocol
}

// survivePanics keeps a fault in one call from ending the others.
func (s *server) survivePanics(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (result sdk.Result, err error) {
		defer func() {
			if fault := recover(); fault != nil {
				s.Log.Error().Str("method", method).Str("panic", fmt.Sprint(fault)).Bytes("stack", debug.Stack()).Msg("an MCP request panicked")
				result, err = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "the server failed on this request; its log has the cause"}
			}
		}()
		return next(ctx, method, request)
	}
}
