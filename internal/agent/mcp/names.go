package mcp

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/sandyard-project/sandyard/pkg/client"
)

const (
	maxFolderNameRunes = 40
	madeRandomBytes    = 10
)

// FolderSession names the session of the working folder: its base name, and a digest of its real path.
func FolderSession() (string, error) {
	folder, err := os.Getwd()
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	if err != nil {
		return "", fmt.Errorf("the session is named after the working folder, which cannot be found (%w); name one with --session", err)
	}
	// The name must be easy to type, and must not look like a flag.
	words := strings.FieldsFunc(filepath.Base(folder), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '.'
	})
	return fmt.Sprintf("%.*s-%s", maxFolderNameRunes, cmp.Or(strings.Join(words, "-"), "root"), shortDigest(folder, 5)), nil
}

// ClientSession names the session of an HTTP client. It is a digest, so that no id leads to a session that a person named.
func ClientSession(id string) string { return "mcp-" + shortDigest(id, 10) }

func shortDigest(text string, bytes int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:bytes])
}

// newSessionName names a session that a model makes from its own. The name alone says
// where it was made from, so a server needs no state to know it again.
func newSessionName(from string) string {
	return madePrefix(from) + strings.ToLower(rand.Text()[:madeRandomBytes])
}

// madeFrom reports whether a name is one that newSessionName gives.
func madeFrom(from, name string) bool {
	random, ok := strings.CutPrefix(name, madePrefix(from))
	return ok && len(random) == madeRandomBytes && strings.Trim(random, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// madePrefix has no digest for the session "default", to which the stored sessions without one belong.
func madePrefix(from string) string {
	if from == client.DefaultSession {
		return "s-"
	}
	return "s-" + shortDigest(from, 6) + "-"
}
