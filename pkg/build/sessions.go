package build

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// cacheKeep is how long a step's snapshot lasts. In its last cacheMargin it is not used, since it could expire during the build.
	cacheKeep   = 7 * 24 * time.Hour
	cacheMargin = 12 * time.Hour
	// prefix starts the names of a build's sessions and steps.
	prefix = "build-"
)

// sessions makes a build's snapshots, each in a throw-away session, unless the cache has it.
type sessions struct {
	client  *client.Client
	profile wire.Profile
	// scope has the options that all requests share.
	scope   client.Options
	noCache bool
	// processor is known once architecture has been called.
	processor string
}

func newSessions(c *client.Client, profile wire.Profile, o Options) *sessions {
	return &sessions{
		client: c, profile: profile, noCache: o.NoCache,
		scope: client.Options{Profile: profile.Name, User: o.User, Groups: o.Groups, Progress: o.Progress},
	}
}

// key names a step. It covers the profile and who asks, so no step that ran under other rules is used.
func (ss *sessions) key(parts ...any) string {
	text, _ := json.Marshal([]any{ss.profile.Name, ss.profile.Digest, ss.scope.User, ss.scope.Groups, parts}) // all are plain values
	return fmt.Sprintf("%s%.20x", prefix, sha256.Sum256(text))
}

// cached returns a step's snapshot, or nil. Any user can share a snapshot under any name, so only the user's own step will do.
func (ss *sessions) cached(ctx context.Context, key string) (*client.Snapshot, error) {
	found, err := ss.client.Snapshots(ss.scope).Find(ctx, key)
	if found == nil || !found.Step || found.Shared || !ss.owns(found) || time.Until(found.Expires.Time()) < cacheMargin {
		return nil, err
	}
	return found, nil
}

func (ss *sessions) owns(s *client.Snapshot) bool {
	return s.User == ss.scope.User && s.Profile == ss.profile.Name
}

func stepOptions(key string) wire.SnapshotOptions {
	return wire.SnapshotOptions{Name: key, Step: true, Keep: wire.MillisOf(cacheKeep)}
}

// base returns the snapshot that a FROM stands for. An image is always asked for, so the policy and the registry have their say.
func (ss *sessions) base(ctx context.Context, name string) (base *client.Snapshot, err error) {
	if base, err = ss.namedSnapshot(ctx, name); base != nil || err != nil {
		return base, err
	}
	err = ss.with(ctx, client.Options{Image: name}, func(s *session) error {
		info, err := ss.client.Session(ctx, s.options)
		if err != nil {
			return err
		}
		if info == nil || info.Image == "" {
			return wire.Errorf(wire.CodeProviderUnavailable, "the worker did not say which digest the image %q has", name)
		}
		key := ss.key("from", name, info.Image)
		if base, err = ss.cached(ctx, key); base == nil && err == nil {
			base, err = s.snapshot(ctx, stepOptions(key))
		}
		return err
	})
	return base, err
}

// namedSnapshot returns nil for the name of an image. Another user's snapshot never takes an image's place.
func (ss *sessions) namedSnapshot(ctx context.Context, name string) (*client.Snapshot, error) {
	isID := wire.IsSnapshotID(name)
	if mayName := wire.ValidateSnapshotName(name) == nil; !isID && !mayName {
		return nil, nil
	}
	found, err := ss.client.Snapshots(ss.scope).Find(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case found == nil && isID:
		return nil, wire.Errorf(wire.CodeNotFound, "there is no snapshot %s", name)
	case found == nil:
		return nil, nil
	case !isID && found.User != "" && found.User != ss.scope.User:
		return nil, fmt.Errorf("%q may be an image, or the snapshot that another user has shared; write %s:latest or %s", name, name, found.ID)
	}
	ss.scope.Progress("  the snapshot " + found.ID)
	return found, nil
}

// step returns the id of the snapshot that work makes of parent. key is all that the work depends on.
func (ss *sessions) step(ctx context.Context, parent string, key any, work func(*session) error) (id string, err error) {
	name := ss.key(parent, key)
	if !ss.noCache {
		found, err := ss.cached(ctx, name)
		if err != nil {
			return "", err
		}
		if found != nil {
			ss.scope.Progress("  cached")
			return found.ID, nil
		}
	}
	err = ss.with(ctx, client.Options{From: parent}, func(s *session) error {
		if err := work(s); err != nil {
			return err
		}
		made, err := s.snapshot(ctx, stepOptions(name))
		if err == nil {
			id = made.ID
		}
		return err
	})
	return id, err
}

// configured returns the id of a snapshot with the files of parent, and other settings.
func (ss *sessions) configured(ctx context.Context, parent string, config *wire.ImageConfig) (string, error) {
	save := stepOptions(ss.key(parent, "configure", config))
	save.Config = config
	made, err := ss.cached(ctx, save.Name)
	if made == nil && err == nil {
		err = ss.with(ctx, client.Options{From: parent}, func(s *session) error {
			made, err = s.snapshot(ctx, save)
			return err
		})
	}
	if err != nil {
		return "", err
	}
	return made.ID, nil
}

// publish gives the last step its name and its settings. The session's name
// records both, so that a build that changed nothing returns the snapshot that is there.
func (ss *sessions) publish(ctx context.Context, last, name string, config *wire.ImageConfig) (made *client.Snapshot, err error) {
	key := ss.key(last, config)[:len(prefix)+16] // short, since a list of snapshots shows it
	found, err := ss.client.Snapshots(ss.scope).Find(ctx, name)
	if err != nil || found != nil && found.Shared && ss.owns(found) && strings.HasPrefix(found.Session, key) {
		return found, err
	}
	err = ss.with(ctx, client.Options{From: last, Session: key + "-" + uniqueWord()[:8]}, func(s *session) error {
		made, err = s.snapshot(ctx, wire.SnapshotOptions{Name: name, Shared: true, Config: config})
		return err
	})
	return made, err
}

func uniqueWord() string { return strings.ToLower(rand.Text()[:16]) }

// architecture asks a sandbox for its processor, which need not be the agent's.
func (ss *sessions) architecture(ctx context.Context, snapshot string) (_ string, err error) {
	if ss.processor == "" {
		err = ss.with(ctx, client.Options{From: snapshot}, func(s *session) error {
			result, err := s.help(ctx, buildcopy.ArchitectureArgv(), asRoot)
			ss.processor = string(result.Stdout)
			return err
		})
	}
	return ss.processor, err
}

// with calls use with a new session, made from start's Image or From, and then removes that.
func (ss *sessions) with(ctx context.Context, start client.Options, use func(*session) error) error {
	s := &session{client: ss.client, options: ss.scope}
	s.options.Session = cmp.Or(start.Session, prefix+uniqueWord())
	defer s.destroy(ctx)
	if _, err := s.do(ctx, client.Create(wire.Terms{}, lifetime), start); err != nil {
		return err
	}
	stop := s.keepAlive(ctx)
	defer stop()
	return use(s)
}
