package wire

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/zeebo/blake3"
)

// A Digest is a BLAKE3-256 hash.
type Digest [32]byte

// String returns d in hexadecimal.
func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// digest hashes a label and fields, each behind its length, so that no two
// lists share an input.
func digest(label string, fields ...[]byte) Digest {
	buf := append(binary.BigEndian.AppendUint64(make([]byte, 0, 512), uint64(len(label))), label...)
	for _, f := range fields {
		buf = append(binary.BigEndian.AppendUint64(buf, uint64(len(f))), f...)
	}
	return blake3.Sum256(buf)
}

// IDDigest names the place where the result of the request with this id is stored.
func IDDigest(id string) Digest { return digest("sandyard/id/1", []byte(id)) }

// MessageDigest names the place where a message that fails verification is
// answered, so that a forgery cannot occupy a real id.
func MessageDigest(message []byte) Digest { return digest("sandyard/message/1", message) }

// SessionDigest stands for a session's name in logs.
func SessionDigest(session string) string {
	return digest("sandyard/session-name/1", []byte(session)).String()[:16]
}
