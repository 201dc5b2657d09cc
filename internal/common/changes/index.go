package changes

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
)

// An Index says how each file looked when it was last packed. It takes about 50 bytes for each,
// and is valid only for the same folders and Skip, and with the layers that it describes. An empty one describes no files.
type Index []byte

const indexVersion = "sandyard index 1\n"

// A stamp changes whenever its file does. It has no device number, which a restart may change.
type stamp struct {
	mode              uint32
	inode             uint64
	size              int64
	modified, changed int64
}

// A record is what an index keeps of a file. A mode of zero is that of a whiteout.
type record struct {
	name string
	stamp
	// partial says that lower layers show through this folder.
	partial bool
	// doubted says that the file may change and keep its stamp. sum is then its hash, if that is known.
	doubted  bool
	sum      string
	children []*record // by name

	// These are not stored. beneath counts all the records under a parsed one, and intact says that none of those files has changed.
	beneath int64
	intact  bool
}

func (r *record) child(name string) *record {
	if r == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(r.children, name, func(c *record, name string) int { return strings.Compare(c.name, name) })
	if !found {
		return nil
	}
	return r.children[i]
}

func (r *record) index() Index {
	b := r.appendTo([]byte(indexVersion))
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func (r *record) appendTo(b []byte) []byte {
	var flags uint64
	if r.partial {
		flags |= 1
	}
	if r.doubted {
		flags |= 2
	}
	for _, text := range [...]string{r.name, r.sum} {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	for _, n := range [...]uint64{flags, uint64(r.mode), r.inode, uint64(r.size), uint64(r.modified), uint64(r.changed), uint64(len(r.children))} {
		b = binary.AppendUvarint(b, n)
	}
	for _, child := range r.children {
		b = child.appendTo(b)
	}
	return b
}

// parse trusts nothing, since a guest keeps its index where jobs can reach it.
func (index Index) parse(limits Limits) (*record, error) {
	if len(index) == 0 {
		return &record{partial: true}, nil
	}
	end := len(index) - crc32.Size
	if end < len(indexVersion) || !bytes.HasPrefix(index, []byte(indexVersion)) || crc32.ChecksumIEEE(index[:end]) != binary.BigEndian.Uint32(index[end:]) {
		return nil, ErrIndex
	}
	p := indexParser{rest: index[len(indexVersion):end], left: limits.OrDefault().Entries}
	top := p.record(0)
	if p.failed || len(p.rest) > 0 {
		return nil, ErrIndex
	}
	return top, nil
}

type indexParser struct {
	rest   []byte
	left   int64 // records
	failed bool
}

func (p *indexParser) record(depth int) *record {
	r := &record{name: p.text(), sum: p.text()}
	flags := p.number()
	r.partial, r.doubted = flags&1 != 0, flags&2 != 0
	r.stamp = stamp{mode: uint32(p.number()), inode: p.number(), size: int64(p.number()), modified: int64(p.number()), changed: int64(p.number())}
	previous := ""
	for n := p.number(); n > 0 && !p.failed; n-- {
		if p.left--; p.left < 0 || depth > maxPathBytes/2 {
			p.failed = true
			break
		}
		child := p.record(depth + 1)
		if child.name <= previous || child.name == "." || child.name == ".." || strings.ContainsAny(child.name, "/\x00") {
			p.failed = true
		}
		r.children, previous = append(r.children, child), child.name
		r.beneath += 1 + child.beneath
	}
	return r
}

func (p *indexParser) number() uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 {
		p.failed = true
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

func (p *indexParser) text() string {
	n := p.number()
	if n > uint64(len(p.rest)) {
		p.failed = true
		return ""
	}
	text := string(p.rest[:n])
	p.rest = p.rest[n:]
	return text
}
