package operator

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
)

const maxCredentialsBytes = 16 << 20

// Repoint gives credentials files of this fleet the URLs and the CA of the operator's own. It checks them all before it writes any.
func Repoint(f *Fleet, paths []string) error {
	files := map[string][]byte{}
	for _, path := range paths {
		target, err := filepath.EvalSymlinks(path)
		if err == nil {
			files[target], err = repointed(f, target)
		}
		if err != nil {
			return fmt.Errorf("nothing was changed: %w", err)
		}
	}
	for path, content := range files {
		if err := statedir.Rewrite(path, content); err != nil {
			return err
		}
	}
	return nil
}

// repointed keeps the fields that this build does not know.
func repointed(f *Fleet, path string) ([]byte, error) {
	file, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxCredentialsBytes))
	if err != nil {
		return nil, err
	}
	var known creds.File
	var fields map[string]any
	if json.Unmarshal(text, &known) != nil || json.Unmarshal(text, &fields) != nil || !bytes.Equal(known.RootKey, f.identity.RootKey) {
		return nil, fmt.Errorf("%s is not a credentials file of this fleet", path)
	}
	fields["urls"], fields["tls_ca"] = f.identity.URLs, f.identity.TLSCA
	text, err = json.MarshalIndent(fields, "", "  ")
	return append(text, '\n'), err
}
