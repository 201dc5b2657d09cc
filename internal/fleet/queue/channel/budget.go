package channel

import (
	"sync"
	"sync/atomic"
)

// blockBytes is the unit in which a Spool takes memory.
const blockBytes = 64 << 10

var freeBlocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}

// A Budget bounds the memory of many Spools. Past half of it, they retain only what a reader
// awaits. Past all of it, each writer may lead its reader only by what keeps the two going.
// A nil Budget has no bound.
type Budget struct {
	// Bytes is the bound.
	Bytes int64
	used  atomic.Int64
}

func (b *Budget) tight() bool { return b != nil && b.used.Load() > b.Bytes/2 }
func (b *Budget) spent() bool { return b != nil && b.used.Load() >= b.Bytes }

// take returns an empty block.
func (b *Budget) take() []byte {
	if b != nil {
		b.used.Add(blockBytes)
	}
	return freeBlocks.Get().(*[blockBytes]byte)[:0]
}

func (b *Budget) give(block []byte) {
	if b != nil {
		b.used.Add(-blockBytes)
	}
	freeBlocks.Put((*[blockBytes]byte)(block[:blockBytes]))
}
