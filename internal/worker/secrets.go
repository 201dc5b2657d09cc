package worker

import (
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/config"
)

func secretFiles(c *config.Config) (paths []string) {
	for _, profile := range c.Profiles {
		if file := profile.APIKeyFile(); file != "" {
			paths = append(paths, file)
		}
		for _, credential := range profile.Policy.Credentials {
			if credential.ValueFile != "" {
				paths = append(paths, credential.ValueFile)
			}
		}
	}
	for _, secret := range c.Extensions.Secrets {
		if secret.ValueFile != "" {
			paths = append(paths, secret.ValueFile)
		}
	}
	return paths
}

// checkSecretsUnshared refuses a secret in a folder that any sandbox sees.
// Covering it would not do: a rotation replaces the file, and the cover with it.
func checkSecretsUnshared(c *config.Config) error {
	for name, profile := range c.Profiles {
		for _, share := range slices.Concat(profile.Policy.ReadPaths, profile.Policy.WritePaths) {
			for _, secret := range secretFiles(c) {
				if below, err := filepath.Rel(resolved(share), resolved(secret)); err == nil && filepath.IsLocal(below) {
					return c.Errorf([]string{"profiles", name, "policy"}, "it shares %s with sandboxes, and that holds the secret %s; move the secret", share, secret)
				}
			}
		}
	}
	return nil
}

// resolved follows the symlinks in as much of a path as exists.
func resolved(path string) string {
	if whole, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return whole
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}
