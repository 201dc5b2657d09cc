package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rs/zerolog"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// minKeyBytes holds wherever other machines can guess.
const minKeyBytes = 20

// connectKeys reads the file, and connects as each key's agent. No error quotes a key.
func connectKeys(ctx context.Context, path string, loopback bool) (auth.Keys, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = makeKeyFile(path)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()

	keys, clients := auth.Keys{}, map[string]*client.Client{}
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	for n := 1; lines.Scan(); n++ {
		words := strings.Fields(lines.Text())
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		secret, credentials := words[0], strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(lines.Text()), words[0]))
		switch {
		case keys[secret] != nil:
			return nil, fmt.Errorf("%s:%d: the key is on an earlier line too", path, n)
		case len(secret) < minKeyBytes && !loopback:
			return nil, fmt.Errorf("%s:%d: beyond loopback, a key must have at least %d characters", path, n, minKeyBytes)
		case credentials != "" && !filepath.IsAbs(credentials):
			credentials = filepath.Join(filepath.Dir(path), credentials)
		}
		if clients[credentials] == nil {
			clients[credentials], err = client.Connect(ctx, client.Config{
				Credentials: credentials, Local: client.LocalFleet{Say: say}, Log: zerolog.New(display.JSON(os.Stderr)).Level(zerolog.WarnLevel).With().Timestamp().Logger(),
			})
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, n, err)
			}
		}
		keys[secret] = clients[credentials]
	}
	if lines.Err() == nil && len(keys) == 0 {
		return nil, fmt.Errorf("%s has no key; remove it to have one made", path)
	}
	return keys, lines.Err()
}

// makeKeyFile gives the key the form on which older SDKs insist.
func makeKeyFile(path string) (*os.File, error) {
	secret := make([]byte, 20)
	_, _ = rand.Read(secret) // it never fails
	if err := os.WriteFile(path, fmt.Appendf(nil, "e2b_%x\n", secret), 0o600); err != nil {
		return nil, err
	}
	say("wrote a new API key to " + path)
	return os.Open(path)
}
