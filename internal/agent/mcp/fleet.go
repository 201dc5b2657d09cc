package mcp

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// offerAge is how long the fleet's offer is relied on. It is not relied on to refuse a call.
const offerAge = 2 * time.Second

// A Fleet is one agent's way to a fleet, and what it has lately learnt there.
// Any number of servers may share one.
type Fleet struct {
	connect    func() (*client.Client, error)
	connecting singleflight.Group
	connected  atomic.Pointer[client.Client]
	offered    atomic.Pointer[offer]
}

// NewFleet calls connect when it first needs a client, and again at each need
// until that succeeds. The calls do not overlap. Closing the client is the caller's job.
func NewFleet(connect func() (*client.Client, error)) *Fleet { return &Fleet{connect: connect} }

// client joins any attempt to connect. That outlives a call that gives up on it, since a local fleet may be slow to start.
func (f *Fleet) client(ctx context.Context) (*client.Client, error) {
	if c := f.connected.Load(); c != nil {
		return c, nil
	}
	attempt := f.connecting.DoChan("", func() (any, error) {
		if f.connected.Load() != nil { // by an attempt that has only just ended
			return nil, nil
		}
		c, err := f.connect()
		f.connected.Store(c)
		return nil, err
	})
	select {
	case ended := <-attempt:
		return f.connected.Load(), ended.Err
	case <-ctx.Done():
		return nil, wire.Errorf(wire.CodeFleetUnavailable, "the fleet has yet to answer")
	}
}

// An offer is the profiles that the agent may use.
type offer struct {
	profiles       []wire.Profile
	defaultProfile string
	asked          time.Time
}

func (o *offer) profile(name string) *wire.Profile {
	return (&wire.Advert{Profiles: o.profiles}).Profile(name)
}

// any reports whether some profile has an ability.
func (o *offer) any(has func(*wire.Profile) bool) bool {
	return slices.ContainsFunc(o.profiles, func(p wire.Profile) bool { return has(&p) })
}

// offer asks again if the last answer is old, or lacks a profile that is wanted.
func (f *Fleet) offer(ctx context.Context, wantedProfile string) (*offer, error) {
	o := f.offered.Load()
	if o != nil && time.Since(o.asked) < offerAge && (wantedProfile == "" || o.profile(wantedProfile) != nil) {
		return o, nil
	}
	c, err := f.client(ctx)
	if err != nil {
		return nil, err
	}
	o = &offer{asked: time.Now()}
	o.profiles, o.defaultProfile, err = c.Profiles(ctx)
	if err != nil {
		return nil, err
	}
	f.offered.Store(o)
	return o, nil
}

// offerWith returns the last offer, however old, if it has a profile. Otherwise it asks.
func (f *Fleet) offerWith(ctx context.Context, profile string) (*offer, error) {
	if o := f.offered.Load(); o != nil && o.profile(profile) != nil {
		return o, nil
	}
	return f.offer(ctx, profile)
}
