package archive

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"hash"
	"io"
	"io/fs"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// MaxIndexBytes bounds an encoded Index. A folder with a larger one is sent whole.
	MaxIndexBytes = 32 << 20
	// indexMark starts an encoded Index, and no tar archive. The size of the rest follows it.
	indexMark       = "\x00index1\n"
	indexHeadBytes  = len(indexMark) + 4
	entryFixedBytes = 4 + 8 + 8 + len(wire.Digest{}) + 2
)

// An Entry is all that an archive keeps of a file, folder or symlink.
type Entry struct {
	Name     string
	Mode     fs.FileMode
	Size     int64 // of a file
	Modified int64 // in nanoseconds since 1970
	// Hash is that of a file's content, or of a symlink's target.
	Hash wire.Digest
}

// entryOf describes a header, whose file has been written to content.
func entryOf(name string, header *tar.Header, content hash.Hash) Entry {
	e := Entry{Name: name, Mode: header.FileInfo().Mode() & (fs.ModeType | fs.ModePerm), Size: header.Size, Modified: header.ModTime.UnixNano()}
	if !e.Mode.IsDir() {
		_, _ = io.WriteString(content, header.Linkname) // a hash never fails
		content.Sum(e.Hash[:0])
	}
	content.Reset()
	return e
}

// An Index lists what a sender has, parents first. The receiver answers with what it wants of that.
type Index []Entry

// Names returns those of its entries, as a set.
func (x Index) Names() map[string]bool {
	names := make(map[string]bool, len(x))
	for _, e := range x {
		names[e.Name] = true
	}
	return names
}

// Encode returns the form that ReadIndex takes.
func (x Index) Encode() []byte {
	out := append([]byte(indexMark), 0, 0, 0, 0)
	for _, e := range x {
		out = binary.BigEndian.AppendUint32(out, uint32(e.Mode))
		out = binary.BigEndian.AppendUint64(out, uint64(e.Size))
		out = binary.BigEndian.AppendUint64(out, uint64(e.Modified))
		out = append(out, e.Hash[:]...)
		out = append(binary.BigEndian.AppendUint16(out, uint16(len(e.Name))), e.Name...)
	}
	binary.BigEndian.PutUint32(out[len(indexMark):], uint32(len(out)-indexHeadBytes))
	return out
}

// IndexBytes returns the size of the index that a stream starts with, or zero if it has none. known is false until enough has come.
func IndexBytes(start []byte) (size int, known bool) {
	if !bytes.HasPrefix([]byte(indexMark), start[:min(len(start), len(indexMark))]) {
		return 0, true
	}
	if len(start) < indexHeadBytes {
		return 0, false
	}
	if size = indexHeadBytes + int(binary.BigEndian.Uint32(start[len(indexMark):])); size > MaxIndexBytes {
		return 0, true
	}
	return size, true
}

// ReadIndex reads no further than the index's end.
func ReadIndex(r io.Reader) (Index, error) {
	malformed := invalid("the folder's index is malformed, or cut short")
	head := make([]byte, indexHeadBytes)
	_, err := io.ReadFull(r, head)
	size, _ := IndexBytes(head)
	if err != nil || size == 0 {
		return nil, malformed
	}
	rest := make([]byte, size-indexHeadBytes)
	if _, err := io.ReadFull(r, rest); err != nil {
		return nil, malformed
	}
	var x Index
	for len(rest) > 0 {
		if len(rest) < entryFixedBytes {
			return nil, malformed
		}
		end := entryFixedBytes + int(binary.BigEndian.Uint16(rest[entryFixedBytes-2:]))
		if len(rest) < end {
			return nil, malformed
		}
		e := Entry{
			Mode: fs.FileMode(binary.BigEndian.Uint32(rest)), Size: int64(binary.BigEndian.Uint64(rest[4:])),
			Modified: int64(binary.BigEndian.Uint64(rest[12:])), Hash: wire.Digest(rest[20:]), Name: string(rest[entryFixedBytes:end]),
		}
		if e.Name == "." || !fs.ValidPath(strings.ToValidUTF8(e.Name, "?")) || checkName(e.Name) != nil {
			return nil, malformed
		}
		x, rest = append(x, e), rest[end:]
	}
	return x, nil
}

// AnswerBytes is the size of the answer to an index with so many entries.
func AnswerBytes(entries int) int { return (entries + 7) / 8 }

// Answer has a bit for each entry, which is set if the receiver holds it already.
func (x Index) Answer(held map[string]bool) []byte {
	answer := make([]byte, AnswerBytes(len(x)))
	for i, e := range x {
		if held[e.Name] {
			answer[i/8] |= 1 << (i % 8)
		}
	}
	return answer
}

// Held undoes Answer. The answer must have its full size.
func (x Index) Held(answer []byte) map[string]bool {
	held := make(map[string]bool, len(x))
	for i, e := range x {
		if answer[i/8]&(1<<(i%8)) != 0 {
			held[e.Name] = true
		}
	}
	return held
}
