package hosted

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxKeyBytes = 8 << 10

// A Key returns an API key. It reads its file each time, so that the key can be rotated.
type Key func() (string, error)

// keyFrom takes a profile's api_key_file and api_key_env, and the variable to use if it has neither.
func keyFrom(configDir, file, variable, usual string) (Key, error) {
	if file != "" && variable != "" {
		return nil, errors.New("set api_key_file or api_key_env, not both")
	}
	if file != "" && !filepath.IsAbs(file) {
		file = filepath.Join(configDir, file)
	}
	// Neither setting is ever quoted: it may be the key itself, put there by mistake.
	where := "the variable that api_key_env names"
	if file != "" {
		where = "api_key_file"
	} else if variable == "" {
		variable, where = usual, "$"+usual
	}
	key := func() (string, error) {
		text := os.Getenv(variable)
		if file != "" {
			var err error
			if text, err = readKey(file); err != nil {
				return "", fmt.Errorf("read api_key_file: %w", err)
			}
		}
		if text = strings.TrimSpace(text); text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return "", fmt.Errorf("%s must hold the API key, and nothing else; see api_key_file and api_key_env", where)
		}
		return text, nil
	}
	_, err := key()
	return key, err
}

func readKey(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxKeyBytes))
	return string(text), err
}
