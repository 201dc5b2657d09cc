package e2b

import (
	"context"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

type service struct {
	api     hosted.API
	config  config
	network hosted.Network
}

func instanceOf(b e2bapi.Sandbox) hosted.Instance {
	return hosted.Instance{ID: b.SandboxID, Labels: b.Metadata, Running: b.State == e2bapi.Running}
}

func pathOf(id string) string { return "/sandboxes/" + url.PathEscape(id) }

func (s *service) lifetime() e2bapi.Lifetime {
	return e2bapi.Lifetime{Timeout: new(int32(min(remote.Ceil(s.config.Lifetime, time.Second), math.MaxInt32)))}
}

func (s *service) List(ctx context.Context, labels map[string]string) (instances []hosted.Instance, err error) {
	filter := url.Values{} // ours need none of the further escaping that E2B undoes
	for name, value := range labels {
		filter.Set(name, value)
	}
	for query := (url.Values{"metadata": {filter.Encode()}, "state": {e2bapi.Running + "," + e2bapi.Paused}, "limit": {"100"}}); ; {
		var page []e2bapi.Sandbox
		var headers http.Header
		if err := s.api.Do(ctx, hosted.Call{Method: http.MethodGet, Path: "/v2/sandboxes?" + query.Encode(), Out: &page, Headers: &headers}); err != nil {
			return nil, err
		}
		for _, b := range page {
			instances = append(instances, instanceOf(b))
		}
		next := headers.Get(e2bapi.HeaderNextToken)
		if next == "" || next == query.Get("nextToken") {
			return instances, nil
		}
		query.Set("nextToken", next)
	}
}

func (s *service) Get(ctx context.Context, id string) (hosted.Instance, error) {
	var b e2bapi.Sandbox
	err := s.api.Do(ctx, hosted.Call{Method: http.MethodGet, Path: pathOf(id), Out: &b})
	return instanceOf(b), err
}

// Create is repeated only if it was turned away: E2B has no names, and would make a second sandbox.
func (s *service) Create(ctx context.Context, _ string, labels map[string]string) (hosted.Instance, error) {
	request := e2bapi.NewSandbox{TemplateID: s.config.Template, Timeout: s.lifetime().Timeout, Metadata: labels, AutoPause: true}
	request.AutoPauseMemory = new(false) // as for Stop
	if len(s.network.Domains) > 0 {
		request.Network = e2bapi.Network{AllowOut: s.network.Domains, DenyOut: []string{e2bapi.AllTraffic}}
	} else {
		request.AllowInternetAccess = &s.network.Open
	}
	var b e2bapi.Sandbox
	err := remote.RetryThrottled(ctx, func() error {
		return s.api.Try(ctx, hosted.Call{Method: http.MethodPost, Path: "/v2/sandboxes", In: request, Out: &b})
	})
	return hosted.Instance{ID: b.SandboxID, Labels: labels, Running: true}, err
}

func (s *service) Connect(ctx context.Context, id string) (remote.Machine, error) {
	var b e2bapi.Sandbox
	if err := s.api.Do(ctx, hosted.Call{Method: http.MethodPost, Path: "/v2" + pathOf(id) + "/connect", In: s.lifetime(), Out: &b}); err != nil {
		return nil, err
	}
	return newEnvd(s.config.SandboxURL, id, b.EnvdAccessToken), nil
}

func (s *service) Extend(ctx context.Context, id string) error {
	return s.api.Do(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/timeout", In: s.lifetime()})
}

// Stop keeps no memory, or the processes would come back with the sandbox.
func (s *service) Stop(ctx context.Context, id string) error {
	err := s.api.Do(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/pause", In: map[string]bool{"memory": false}})
	if hosted.HasStatus(err, http.StatusConflict) { // it is paused already
		return nil
	}
	return err
}

func (s *service) Delete(ctx context.Context, id string) error {
	return s.api.Do(ctx, hosted.Call{Method: http.MethodDelete, Path: pathOf(id)})
}
