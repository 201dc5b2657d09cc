package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// hubCredentials is the name under which `docker login` keeps those of the default registry.
const hubCredentials = "https://index.docker.io/v1/"

// An imageSource has the engine pull a profile's image, and those that its sessions name.
type imageSource struct {
	engine   *daemon
	settings providers.Settings
	// name is that of the profile's image, and architecture the engine's, as images name it.
	name, architecture string
}

// ensureImage pulls the profile's image if the engine lacks it.
func (s *imageSource) ensureImage(ctx context.Context, progress func(string)) (image.InspectResponse, error) {
	found, err := s.engine.ImageInspect(ctx, s.name)
	if !errdefs.IsNotFound(err) {
		return found, err
	}
	if s.name == container.BaseImage {
		return found, fmt.Errorf("the engine lacks the image %s: `make image` builds it, or the profile's docker.image can name another", s.name)
	}
	auth, err := registryAuth(config.LoadDefaultConfigFile(io.Discard), s.name)
	if err == nil {
		err = s.pull(ctx, s.name, s.name, auth, progress)
	}
	if err != nil {
		return found, fmt.Errorf("pull the image %s: %w", s.name, err)
	}
	return s.engine.ImageInspect(ctx, s.name)
}

// pull leaves it to the engine to share the work among sessions that wait for one image.
func (s *imageSource) pull(ctx context.Context, name, source, auth string, progress func(string)) error {
	if progress == nil {
		progress = func(string) {}
	}
	progress("pulling the image " + name)
	events, err := s.engine.ImagePull(ctx, source, image.PullOptions{RegistryAuth: auth})
	if err != nil {
		return err
	}
	defer events.Close()

	type bytes struct{ Current, Total int64 }
	layers, told := map[string]bytes{}, time.Now()
	for decoder := json.NewDecoder(events); ; {
		var event struct {
			ID, Status, Error string
			ProgressDetail    bytes
		}
		switch err := decoder.Decode(&event); {
		case errors.Is(err, io.EOF):
			progress("pulled the image " + name)
			return nil
		case err != nil:
			return err
		case event.Error != "":
			return errors.New(event.Error)
		case event.Status == "Downloading":
			layers[event.ID] = event.ProgressDetail
		case event.Status == "Download complete":
			layers[event.ID] = bytes{layers[event.ID].Total, layers[event.ID].Total}
		}
		if time.Since(told) >= time.Second {
			var sum bytes
			for _, layer := range layers {
				sum.Current, sum.Total = sum.Current+layer.Current, sum.Total+layer.Total
			}
			progress(fmt.Sprintf("pulling the image %s: %.1f of %.1f MB", name, float64(sum.Current)/1e6, float64(sum.Total)/1e6))
			told = time.Now()
		}
	}
}

// registryAuth returns the login for an image's registry.
func registryAuth(logins *configfile.ConfigFile, name string) (string, error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", err
	}
	server := reference.Domain(named)
	if server == "docker.io" {
		server = hubCredentials
	}
	stored, err := logins.GetAuthConfig(server)
	if err != nil {
		return "", fmt.Errorf("read the registry's credentials: %w", err)
	}
	return registry.EncodeAuthConfig(registry.AuthConfig{
		Username: stored.Username, Password: stored.Password, ServerAddress: stored.ServerAddress,
		IdentityToken: stored.IdentityToken, RegistryToken: stored.RegistryToken,
	})
}
