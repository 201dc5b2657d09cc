package trust

import (
	"bytes"
	"errors"
)

const certificateEnd = "-----END CERTIFICATE-----\n"

// OwnRoots returns a bundle without any Root that was added to it.
func OwnRoots(bundle []byte) []byte {
	var own []byte
	for {
		before, marked, _ := bytes.Cut(bundle, []byte("# "+NamePrefix))
		_, after, found := bytes.Cut(marked, []byte(certificateEnd))
		switch {
		case found:
			own, bundle = append(own, before...), after
		case len(own) == 0:
			return bundle
		default:
			return append(own, bundle...)
		}
	}
}

// NewBundle puts the roots first, since the last line of the others may have no end.
func NewBundle(roots []Root, others []byte) (bundle []byte) {
	for _, root := range roots {
		bundle = append(bundle, root.PEM()...)
	}
	return append(bundle, others...)
}

func bundleWith(bundle []byte, roots []Root) ([]byte, error) {
	if !bytes.Contains(bundle, []byte("-----BEGIN ")) {
		return nil, errors.New("it is not PEM")
	}
	return NewBundle(roots, OwnRoots(bundle)), nil
}
