package worker

// SecretVariables returns the names of the environment variables that the configuration takes secrets from.
func (c *Config) SecretVariables() (names []string) {
	for _, profile := range c.parsed.Profiles {
		for _, credential := range profile.Policy.Credentials {
			if credential.ValueEnv != "" {
				names = append(names, credential.ValueEnv)
			}
		}
	}
	for _, secret := range c.parsed.Extensions.Secrets {
		if secret.ValueEnv != "" {
			names = append(names, secret.ValueEnv)
		}
	}
	return names
}
