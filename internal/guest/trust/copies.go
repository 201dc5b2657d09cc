package trust

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// CopiesFolder is for a sandbox whose stores are read-only. Each is covered with a mount of a copy here, which the guest can write.
const CopiesFolder = "/.sandyard/run/trust"

// CopyPath returns the path of the nth copy, which tells its kind.
func CopyPath(kind Kind, n int) string { return fmt.Sprintf("%s/%s-%d", CopiesFolder, kind, n) }

// Copies returns the stores in CopiesFolder.
func Copies() (stores []Store) {
	entries, _ := os.ReadDir(CopiesFolder) // most sandboxes have none
	for _, entry := range entries {
		switch kind, _, _ := strings.Cut(entry.Name(), "-"); Kind(kind) {
		case Bundle, KeyStore, Anchors:
			stores = append(stores, Store{Kind(kind), filepath.Join(CopiesFolder, entry.Name())})
		}
	}
	return stores
}
