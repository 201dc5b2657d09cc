package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// advertAge is how long the workers' adverts are relied on to allow a request.
	advertAge = 2 * time.Second
	// askTimeout is how long a fleet may fail to answer before a new request is refused.
	askTimeout = 4 * time.Second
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

func (c *Client) fetchAdverts(ctx context.Context, fresh bool) (adverts []*wire.Advert, err error) {
	err = c.persist(ctx, askTimeout, func() error {
		adverts, err = c.askAdverts(ctx, fresh)
		return err
	})
	return adverts, err
}

// Profiles returns the profiles that this agent may use, by name, and the name of the default one.
func (c *Client) Profiles(ctx context.Context) (profiles []wire.Profile, defaultProfile string, err error) {
	adverts, err := c.fetchAdverts(ctx, true)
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
