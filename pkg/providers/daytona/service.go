package daytona

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

// settleTimeout bounds a change of state, such as the pull of a snapshot.
const settleTimeout = 10 * time.Minute

const started = "started"

// Any other state is on the way to one of these.
var (
	resting = []string{"stopped", "archived", "paused"}
	broken  = []string{"error", "build_failed"}
	removed = []string{"destroying", "destroyed"}
)

type service struct {
	api     hosted.API
	config  config
	network hosted.Network
}

type sandbox struct {
	ID              string            `json:"id"`
	State           string            `json:"state"`
	ErrorReason     string            `json:"errorReason"`
	Labels          map[string]string `json:"labels"`
	ToolboxProxyURL string            `json:"toolboxProxyUrl"`
}

func (b sandbox) instance() hosted.Instance {
	return hosted.Instance{ID: b.ID, Labels: b.Labels, Running: b.State == started}
}

func pathOf(id string) string { return "/sandbox/" + url.PathEscape(id) }

func (s *service) List(ctx context.Context, labels map[string]string) (instances []hosted.Instance, err error) {
	filter, err := json.Marshal(labels)
	if err != nil {
		return nil, err
	}
	for query := (url.Values{"labels": {string(filter)}}); ; {
		var page struct {
			Items      []sandbox `json:"items"`
			NextCursor string    `json:"nextCursor"`
		}
		if err := s.api.Do(ctx, hosted.Call{Method: http.MethodGet, Path: "/sandbox?" + query.Encode(), Out: &page}); err != nil {
			return nil, err
		}
		for _, b := range page.Items {
			if !slices.Contains(removed, b.State) {
				instances = append(instances, b.instance())
			}
		}
		if page.NextCursor == "" || page.NextCursor == query.Get("cursor") {
			return instances, nil
		}
		query.Set("cursor", page.NextCursor)
	}
}

func (s *service) get(ctx context.Context, idOrName string) (b sandbox, err error) {
	err = s.api.Do(ctx, hosted.Call{Method: http.MethodGet, Path: pathOf(idOrName), Out: &b})
	if err == nil && slices.Contains(removed, b.State) {
		err = hosted.ErrMissing
	}
	return b, err
}

func (s *service) Get(ctx context.Context, id string) (hosted.Instance, error) {
	b, err := s.get(ctx, id)
	return b.instance(), err
}

// Create can be repeated, since Daytona refuses a second sandbox of one name.
func (s *service) Create(ctx context.Context, name string, labels map[string]string) (hosted.Instance, error) {
	const never = -1
	request := struct {
		Name               string            `json:"name"`
		Labels             map[string]string `json:"labels"`
		Snapshot           string            `json:"snapshot,omitempty"`
		Target             string            `json:"target,omitempty"`
		AutoStopInterval   int               `json:"autoStopInterval"`
		AutoDeleteInterval int               `json:"autoDeleteInterval"`
		NetworkBlockAll    bool              `json:"networkBlockAll"`
		DomainAllowList    string            `json:"domainAllowList,omitempty"`
	}{
		Name: name, Labels: labels, Snapshot: s.config.Snapshot, Target: s.config.Target,
		AutoStopInterval: remote.Ceil(s.config.Lifetime, time.Minute), AutoDeleteInterval: never,
		NetworkBlockAll: !s.network.Open && len(s.network.Domains) == 0, DomainAllowList: strings.Join(s.network.Domains, ","),
	}
	var b sandbox
	err := s.api.Do(ctx, hosted.Call{Method: http.MethodPost, Path: "/sandbox", In: request, Out: &b})
	if hosted.HasStatus(err, http.StatusConflict) {
		b, err = s.get(ctx, name)
	}
	return b.instance(), err
}

// settle waits for a sandbox to be in a state that it stays in.
func (s *service) settle(ctx context.Context, id string, done func(state string) bool) (sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	return await(ctx, id, func() (sandbox, error) { return s.get(ctx, id) }, func(state string) bool { return done(state) || slices.Contains(broken, state) })
}

// await reads a sandbox until its state is done.
func await(ctx context.Context, id string, read func() (sandbox, error), done func(state string) bool) (b sandbox, err error) {
	err = poll.Pace{First: 20 * time.Millisecond, Longest: time.Second, Growth: 2}.Until(ctx, func() (bool, error) {
		now, err := read()
		if err == nil {
			b = now
		}
		return done(b.State), err
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("the Daytona sandbox %s is still %.40q: %w", id, b.State, err)
	}
	return b, err
}

func isStarted(state string) bool { return state == started }
func isResting(state string) bool { return slices.Contains(resting, state) }
func isSteady(state string) bool  { return isStarted(state) || isResting(state) }

// change brings a sandbox into the wanted state, by an action that Daytona takes only in a steady one.
func (s *service) change(ctx context.Context, id, action string, wanted func(string) bool) (sandbox, error) {
	b, err := s.settle(ctx, id, isSteady)
	if err != nil || wanted(b.State) || !isSteady(b.State) {
		return b, err
	}
	if err := s.api.Do(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + action}); err != nil {
		// A repeat is refused if the first try went through.
		if now, failure := s.get(ctx, id); failure != nil || now.State == b.State {
			return b, err
		}
	}
	return s.settle(ctx, id, wanted)
}

func (s *service) Connect(ctx context.Context, id string) (remote.Machine, error) {
	b, err := s.change(ctx, id, "/start", isStarted)
	if err != nil {
		return nil, err
	}
	if b.State != started {
		return nil, fmt.Errorf("the Daytona sandbox %s is in the state %q: %.300q; destroy the session to get another", id, b.State, b.ErrorReason)
	}
	base, err := hosted.BaseURL("Daytona's toolboxProxyUrl", b.ToolboxProxyURL)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(s.api.URL, "https:") && !strings.HasPrefix(base, "https:") {
		return nil, errors.New("the toolboxProxyUrl that Daytona gave would take the API key without TLS")
	}
	api := s.api
	api.URL = base + "/" + url.PathEscape(id)
	return toolbox{api}, nil
}

func (s *service) Extend(ctx context.Context, id string) error {
	return s.api.Do(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/last-activity"})
}

func (s *service) Stop(ctx context.Context, id string) error {
	_, err := s.change(ctx, id, "/stop?force=true", isResting)
	return err
}

// Delete waits until the name is free again.
func (s *service) Delete(ctx context.Context, id string) error {
	if _, err := s.settle(ctx, id, isSteady); err != nil {
		return err
	}
	if err := s.api.Do(ctx, hosted.Call{Method: http.MethodDelete, Path: pathOf(id)}); err != nil {
		return err
	}
	_, err := await(ctx, id, func() (b sandbox, err error) {
		err = s.api.Do(ctx, hosted.Call{Method: http.MethodGet, Path: pathOf(id), Out: &b})
		return b, err
	}, func(state string) bool { return state == "destroyed" })
	return err
}
