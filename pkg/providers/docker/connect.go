package docker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/connhelper"
	endpoint "github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/docker/docker/client"
)

// connect finds the engine as the docker command would, unless the profile names one. It does no I/O with it.
func connect(host, context string) (*client.Client, error) {
	if host != "" && context != "" {
		return nil, errors.New("host and context exclude each other")
	}
	if host == "" && context == "" {
		if host = os.Getenv(client.EnvOverrideHost); host == "" {
			context = cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.LoadDefaultConfigFile(io.Discard).CurrentContext)
		}
	}
	options, err := hostOptions(host)
	if context != "" && context != "default" {
		if options, err = contextOptions(context); err != nil {
			err = fmt.Errorf("the Docker context %q: %w", context, err)
		}
	}
	if err != nil {
		return nil, err
	}
	return client.NewClientWithOpts(append(options, client.WithAPIVersionNegotiation())...)
}

func hostOptions(host string) ([]client.Opt, error) {
	host = cmp.Or(host, client.DefaultDockerHost)
	ssh, err := connhelper.GetConnectionHelper(host)
	switch {
	case err != nil:
		return nil, err
	case ssh != nil:
		return []client.Opt{client.WithHost(ssh.Host), client.WithDialContext(ssh.Dialer)}, nil
	}
	options := []client.Opt{client.WithHost(host)}
	if strings.HasPrefix(host, "tcp://") && cmp.Or(os.Getenv(client.EnvTLSVerify), os.Getenv("DOCKER_TLS"), os.Getenv(client.EnvOverrideCertPath)) != "" {
		options = append(options, verifiedTLS(cmp.Or(os.Getenv(client.EnvOverrideCertPath), config.Dir())))
	}
	return options, nil
}

// verifiedTLS trusts only the folder's CA, and offers the folder's certificate if it has one.
func verifiedTLS(folder string) client.Opt {
	certificate, key := filepath.Join(folder, "cert.pem"), filepath.Join(folder, "key.pem")
	if _, err := os.Stat(certificate); errors.Is(err, fs.ErrNotExist) {
		certificate, key = "", ""
	}
	return client.WithTLSClientConfig(filepath.Join(folder, "ca.pem"), certificate, key)
}

func contextOptions(name string) ([]client.Opt, error) {
	contexts := store.New(config.ContextStoreDir(), store.NewConfig(
		func() any { return &map[string]any{} },
		store.EndpointTypeGetter(endpoint.DockerEndpoint, func() any { return &endpoint.EndpointMeta{} }),
	))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return nil, err
	}
	meta, err := endpoint.EndpointFromContext(metadata)
	if err != nil {
		return nil, err
	}
	withTLS, err := endpoint.WithTLSData(contexts, name, meta)
	if err != nil {
		return nil, err
	}
	return withTLS.ClientOpts()
}
