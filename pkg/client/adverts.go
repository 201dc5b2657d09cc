package client

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// advertAge is how long the workers' adverts are relied on to allow a request.
	advertAge = 2 * time.Second
	// askTimeout is how long a fleet may fail to answer before a new request is refused.
	askTimeout = 4 * time.Second
)

// An advertList is never changed, once it is stored.
type advertList struct {
	adverts []*wire.Advert // newest protocol first
	asked   time.Time
}

// askAdverts makes one try at getting adverts: fresh ones, or any that are no older than advertAge.
func (c *Client) askAdverts(ctx context.Context, fresh bool) ([]*wire.Advert, error) {
	if last := c.adverts.Load(); !fresh && last != nil && time.Since(last.asked) < advertAge {
		return last.adverts, nil
	}
	asked := time.Now()
	list, err := askAny(ctx, func(ctx context.Context) ([]*wire.Advert, error) { return c.queue.Adverts(ctx, fresh) })
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(list, func(a, b *wire.Advert) int { return cmp.Compare(b.Protocol, a.Protocol) })
	c.adverts.Store(&advertList{list, asked})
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
	return c.usableProfiles(adverts), c.defaultProfile(adverts), nil
}

// usableProfiles returns, by name, the first advert's version of each profile that this agent may use.
func (c *Client) usableProfiles(adverts []*wire.Advert) []wire.Profile {
	byName := map[string]wire.Profile{}
	for _, advert := range slices.Backward(adverts) {
		for _, p := range advert.Profiles {
			if c.creds().Record.MayUse(p.Name) {
				byName[p.Name] = p
			}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b wire.Profile) int { return cmp.Compare(a.Name, b.Name) })
}

// defaultProfile is the fleet's, unless this agent's key is confined to others.
func (c *Client) defaultProfile(adverts []*wire.Advert) string {
	key := c.creds().Record
	if name := adverts[0].DefaultProfile; key.MayUse(name) {
		return name
	}
	return key.Profiles[0]
}
