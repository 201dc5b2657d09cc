package docs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	rbac "k8s.io/api/rbac/v1"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/daytona"
	"github.com/sandyard-project/sandyard/pkg/providers/docker"
	"github.com/sandyard-project/sandyard/pkg/providers/e2b"
	"github.com/sandyard-project/sandyard/pkg/providers/ec2ssm"
	"github.com/sandyard-project/sandyard/pkg/providers/kubernetes"
)

var factories = map[string]providers.Factory{
	"docker": docker.New, "kubernetes": kubernetes.New, "daytona": daytona.New, "e2b": e2b.New, "ec2_ssm": ec2ssm.New,
	"local": withNoKeys, "subprocess": withNoKeys,
}

func withNoKeys(_ context.Context, settings providers.Settings) (providers.Provider, error) {
	return nil, settings.Decode(&struct{}{})
}

func checkYAML(text string) error {
	if strings.HasPrefix(text, "rules:") {
		data, err := yaml.YAMLToJSON([]byte(text))
		return errors.Join(err, decodeStrictly(data, &rbac.Role{}))
	}
	c, err := config.Parse("config.yaml", []byte(text))
	if err != nil {
		return err
	}
	for _, profile := range c.Profiles {
		err = errors.Join(err, checkProviderBlock(profile))
	}
	return err
}

// checkProviderBlock has the provider read its keys, which is its first step, and stops it there, before it reaches a back end.
func checkProviderBlock(profile *config.Profile) error {
	factory, known := factories[profile.Type]
	if !known {
		return fmt.Errorf("there is no provider %q", profile.Type)
	}
	ended, end := context.WithCancel(context.Background())
	end()
	stop := errors.New("the keys are good")
	_, err := factory(ended, providers.Settings{Decode: func(into any) error {
		if err := profile.DecodeBackend(into); err != nil {
			return err
		}
		return stop
	}})
	if errors.Is(err, stop) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("the %s provider did not accept its block", profile.Type))
}

func TestConfiguration_ShowsARealError(t *testing.T) {
	t.Parallel()
	_, err := config.Parse("config.yaml", []byte("profiles:\n  default:\n    policy:\n      memory: 512\n"))
	if err == nil || !strings.Contains(read(t, "docs/configuration.md"), "\n"+err.Error()+"\n") {
		t.Errorf("docs/configuration.md does not show the error %q", err)
	}
}
