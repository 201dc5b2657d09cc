package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rs/zerolog"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// connectKeys reads the file, and connects as each key's agent. No error quotes a key.
func connectKeys(ctx context.Context, path string, loopback bool) (map[string]*client.Client, error) {
	text, err := statedir.ReadSmall(path)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = makeKeyFile(path)
	}
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return nil, err
	}
	lines, err := parseKeys(string(text), loopback)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", path, err)
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s has no key; remove it to have one made", path)
	}

	agents, clients := map[string]*client.Client{}, map[string]*client.Client{}
	for _, line := range lines {
		credentials := line.credentials
		if credentials != "" && !filepath.IsAbs(credentials) {
			credentials = filepath.Join(filepath.Dir(path), credentials)
		}
		if _, err := os.Stat(credentials); credentials != "" && err != nil { // the words may be in the wrong order
			return nil, fmt.Errorf("%s:%d: what follows the key must be the path of a credentials file, or a # and a comment: %w", path, line.number, errors.Unwrap(err))
		}
		if clients[credentials] == nil {
			clients[credentials], err = client.Connect(ctx, client.Config{
				Credentials: credentials, Local: client.LocalFleet{Say: say}, Log: zerolog.New(display.JSON(os.Stderr)).Level(zerolog.WarnLevel).With().Timestamp().Logger(),
			})
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, line.number, err)
			}
		}
		agents[line.key] = clients[credentials]
	}
	return agents, nil
}

// makeKeyFile gives the key the form on which older SDKs insist.
func makeKeyFile(path string) ([]byte, error) {
	secret := make([]byte, 20)
	_, _ = rand.Read(secret) // it never fails
	text := fmt.Appendf(nil, "e2b_%x\n", secret)
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return nil, err
	}
	say("wrote a new API key to " + path)
	return text, nil
}
