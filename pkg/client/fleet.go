package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// advertAge is how long the workers' adverts are relied on to allow a request.
	advertAge = 2 * time.Second
	// askPatience is how long a fleet may fail to answer before a new request is refused.
	askPatience = 4 * time.Second
)

type advertCache struct {
	mu    sync.Mutex
	list  []*wire.Advert // newest protocol first
	asked time.Time
}

// askAdverts makes one try at getting adverts: fresh ones, or any that are no older than advertAge.
func (c *Client) askAdverts(ctx context.Context, fresh bool) ([]*wire.Advert, error) {
	cache := &c.adverts
	cache.mu.Lock()
	list, asked := cache.list, cache.asked
	cache.mu.Unlock()
	if !fresh && time.Since(asked) < advertAge {
		return list, nil
	}

	asked = time.Now()
	list, err := askAny(ctx, func(ctx context.Context) ([]*wire.Advert, error) { return c.queue.Adverts(ctx, fresh) })
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(list, func(a, b *wire.Advert) int { return cmp.Compare(b.Protocol, a.Protocol) })
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.list, cache.asked = list, asked
	return list, nil
}

func (c *Client) describe(ctx context.Context, fresh bool) (adverts []*wire.Advert, err error) {
	err = c.persist(ctx, askPatience, func() error {
		adverts, err = c.askAdverts(ctx, fresh)
		return err
	})
	return adverts, err
}

// Profiles returns the profiles that this agent may use, by name, and the name of the default one.
func (c *Client) Profiles(ctx context.Context) (profiles []wire.Profile, defaultProfile string, err error) {
	adverts, err := c.describe(ctx, true)
	if err != nil {
		return nil, "", err
	}
	for _, name := range c.profileNames(adverts) {
		profiles = append(profiles, *firstProfile(adverts, name))
	}
	return profiles, c.defaultProfile(adverts), nil
}

func (c *Client) profileNames(adverts []*wire.Advert) []string {
	var names []string
	for _, advert := range adverts {
		for _, p := range advert.Profiles {
			if c.creds.Record.MayUse(p.Name) {
				names = append(names, p.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// defaultProfile is the fleet's, unless this agent's key is confined to others.
func (c *Client) defaultProfile(adverts []*wire.Advert) string {
	key := c.creds.Record
	if name := adverts[0].DefaultProfile; key.MayUse(name) {
		return name
	}
	return key.Profiles[0]
}

func firstProfile(adverts []*wire.Advert, name string) *wire.Profile {
	for _, advert := range adverts {
		if p := advert.Profile(name); p != nil {
			return p
		}
	}
	return nil
}

// Sessions lists the sessions that have a sandbox, awake or not, of one end
// user or with "" of none. An empty profile means all.
func (c *Client) Sessions(ctx context.Context, profile, user string) ([]wire.SessionInfo, error) {
	return c.sessions(ctx, &wire.ExecutionRequest{Op: wire.OpSessions, Profile: profile, User: user})
}

func (c *Client) sessions(ctx context.Context, request *wire.ExecutionRequest) ([]wire.SessionInfo, error) {
	if err := cmp.Or(request.Validate(), c.checkKey(request)); err != nil {
		return nil, err
	}
	var sessions []wire.SessionInfo
	for {
		page, err := c.query(ctx, request)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, page.Sessions...)
		if request.After = page.Next; page.Next == "" {
			break
		}
	}
	// A session that changed between two pages is on both; the later one is right.
	byName := func(a, b wire.SessionInfo) int {
		return cmp.Or(strings.Compare(a.Profile, b.Profile), strings.Compare(a.Session, b.Session))
	}
	slices.Reverse(sessions)
	slices.SortStableFunc(sessions, byName)
	return slices.CompactFunc(sessions, func(a, b wire.SessionInfo) bool { return byName(a, b) == 0 }), nil
}

// Extensions lists the tenant's extensions. A name can have two builds: the approved one, and then one that waits.
func (c *Client) Extensions(ctx context.Context) ([]wire.ExtensionInfo, error) {
	// Any worker may get the query, and during an upgrade some cannot answer it.
	const tries = 16
	for try := 1; ; try++ {
		result, err := c.query(ctx, &wire.ExecutionRequest{Op: wire.OpExtensions})
		if err == nil {
			return result.Extensions, nil
		}
		if code := wire.CodeOf(err); try == tries || code != wire.CodeUnsupportedProtocol && code != wire.CodePermissionDenied {
			return nil, err
		}
	}
}

func (c *Client) query(ctx context.Context, request *wire.ExecutionRequest) (*wire.Result, error) {
	ref, message, err := c.seal(rand.Text(), wire.PerSession, request, time.Minute)
	if err != nil {
		return nil, err
	}
	var sealed []byte
	if err := c.persist(ctx, askPatience, func() error {
		sealed, err = askAny(ctx, func(ctx context.Context) ([]byte, error) { return c.queue.Query(ctx, ref.scope, message) })
		return err
	}); err != nil {
		return nil, err
	}
	result, err := c.verify(ref, sealed)
	if err == nil && result.Error != nil {
		return nil, result.Error
	}
	return result, err
}
