package config

import (
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// SecretFiles returns the paths of the files that the configuration takes secrets from.
func (c *Config) SecretFiles() (paths []string) {
	for _, profile := range c.Profiles {
		paths = append(paths, profile.APIKeyFile())
	}
	for _, credential := range c.credentials() {
		paths = append(paths, credential.ValueFile)
	}
	return slices.DeleteFunc(append(paths, c.Images.AuthFile), isEmpty)
}

// SecretVariables returns the names of the environment variables that the configuration takes secrets from.
func (c *Config) SecretVariables() (names []string) {
	for _, credential := range c.credentials() {
		names = append(names, credential.ValueEnv)
	}
	return slices.DeleteFunc(names, isEmpty)
}

func isEmpty(s string) bool { return s == "" }

func (c *Config) credentials() (all []egress.Credential) {
	for _, profile := range c.Profiles {
		all = append(all, profile.Policy.Credentials...)
	}
	for _, secret := range c.Extensions.Secrets {
		all = append(all, *secret)
	}
	return all
}

// CheckSecretsUnshared refuses a secret in a folder that any sandbox sees.
// Covering it would not do: a rotation replaces the file, and the cover with it.
func (c *Config) CheckSecretsUnshared() error {
	for name, profile := range c.Profiles {
		for _, share := range slices.Concat(profile.Policy.ReadPaths, profile.Policy.WritePaths) {
			for _, secret := range c.SecretFiles() {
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
