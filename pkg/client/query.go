package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Sessions lists the sessions that have a sandbox, awake or not, of one end
// user or with "" of none. An empty profile means all.
func (c *Client) Sessions(ctx context.Context, profile, user string) ([]wire.SessionInfo, error) {
	return c.sessions(ctx, &wire.ExecutionRequest{Op: wire.OpSessions, Profile: profile, User: user})
}

func (c *Client) sessions(ctx context.Context, request *wire.ExecutionRequest) ([]wire.SessionInfo, error) {
	if err := cmp.Or(request.Validate(), c.checkKey(request)); err != nil {
		return nil, err
	}
	// A session that changed between two pages is on both; the later one is right.
	latest := map[[2]string]wire.SessionInfo{}
	for more := true; more; more = request.After != "" {
		page, err := c.query(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, s := range page.Sessions {
			latest[[2]string{s.Profile, s.Session}] = s
		}
		request.After = page.Next
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b wire.SessionInfo) int {
		return cmp.Or(strings.Compare(a.Profile, b.Profile), strings.Compare(a.Session, b.Session))
	}), nil
}

// Session describes the one that the options name, in a per_session profile. It is nil if that has no sandbox.
func (c *Client) Session(ctx context.Context, o Options) (*wire.SessionInfo, error) {
	if o.Profile == "" {
		adverts, err := c.fetchAdverts(ctx, false)
		if err != nil {
			return nil, err
		}
		o.Profile = c.defaultProfile(adverts)
	}
	sessions, err := c.sessions(ctx, &wire.ExecutionRequest{Op: wire.OpSessions, Profile: o.Profile, Session: cmp.Or(o.Session, DefaultSession), User: o.User})
	if len(sessions) == 0 {
		return nil, err
	}
	return &sessions[0], nil
}

// Extensions lists the tenant's extensions. A name can have two builds: the approved one, and then one that waits.
func (c *Client) Extensions(ctx context.Context) ([]wire.ExtensionInfo, error) {
	result, err := c.queryAble(ctx, &wire.ExecutionRequest{Op: wire.OpExtensions})
	if err != nil {
		return nil, err
	}
	return result.Extensions, nil
}

// queryAble asks again until a worker can answer. Any may get a query, and their versions and configurations may differ.
func (c *Client) queryAble(ctx context.Context, request *wire.ExecutionRequest) (*wire.Result, error) {
	const tries = 16
	for try := 1; ; try++ {
		result, err := c.query(ctx, request)
		if code := wire.CodeOf(err); try == tries || code != wire.CodeUnsupportedProtocol && code != wire.CodePermissionDenied {
			return result, err
		}
	}
}

func (c *Client) query(ctx context.Context, request *wire.ExecutionRequest) (*wire.Result, error) {
	ref, message, err := c.seal(rand.Text(), wire.PerSession, request, time.Minute)
	if err != nil {
		return nil, err
	}
	heard := c.hearRevocations(ctx)
	var sealed []byte
	if err := c.persist(ctx, askTimeout, func() error {
		message = c.signAgain(&ref, message)
		sealed, err = askAny(ctx, func(ctx context.Context) ([]byte, error) { return c.queue.Query(ctx, ref.scope, message) })
		return err
	}); err != nil {
		return nil, err
	}
	if err := heard(); err != nil {
		return nil, err
	}
	result, err := c.verify(ref, queue.State{Result: sealed})
	if err == nil && result.Error != nil {
		return nil, result.Error
	}
	return result, err
}
