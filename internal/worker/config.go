package worker

import "github.com/sandyard-project/sandyard/internal/worker/config"

// A Config is a worker's checked configuration.
type Config struct{ parsed *config.Config }

// LoadConfig reads a configuration file, or with "" gives the built-in one. An
// error names the file, the line and the key.
func LoadConfig(path string) (*Config, error) {
	parsed, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	return &Config{parsed}, nil
}

// YAML returns the configuration in effect, with its defaults filled in.
func (c *Config) YAML() []byte { return c.parsed.YAML() }

// Credentials returns the path in worker.credentials, or "".
func (c *Config) Credentials() string { return c.parsed.Worker.Credentials }

// Listen returns the address in worker.listen, or "".
func (c *Config) Listen() string { return c.parsed.Worker.Listen }
