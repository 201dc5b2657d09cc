//go:build !linux

package providertest

import "github.com/sandyard-project/sandyard/internal/common/archive"

// removeTree also removes read-only folders.
func removeTree(path string) error { return archive.RemovePath(path) }
