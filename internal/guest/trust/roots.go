// Package trust finds the stores in which a Linux system and its Java runtimes
// keep the certificates that they trust, and adds the worker's roots to them.
//
// A root is stored under a name made from its digest. That tells it from the
// system's own, so that it can be taken out again with no record of the past.
package trust

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"slices"
)

// NamePrefix begins the name of every Root.
const NamePrefix = "sandyard-root-"

// A Root is a certificate in DER.
type Root []byte

// Name is its alias in a key store, and the stem of its file in a folder.
func (r Root) Name() string {
	digest := sha256.Sum256(r)
	return fmt.Sprintf("%s%x", NamePrefix, digest[:8])
}

// PEM begins with the name, as a comment that update-ca-certificates copies into the bundle.
func (r Root) PEM() []byte {
	return slices.Concat([]byte("# "+r.Name()+"\n"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r}))
}

// Parse returns the certificates in PEM text, each once.
func Parse(text []byte) (roots []Root) {
	seen := map[string]bool{}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && len(block.Bytes) > 0 && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)] = true
			roots = append(roots, block.Bytes)
		}
	}
	return roots
}
