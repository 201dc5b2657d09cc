package queue

// A cursor knows which entries of a session's log still need their owner.
type cursor struct {
	read      uint64 // every entry up to this one has been handed out
	unsettled map[uint64]struct{}
	held      map[uint64]int
}

func newCursor() cursor { return cursor{unsettled: map[uint64]struct{}{}, held: map[uint64]int{}} }

func (c *cursor) handOut(seq uint64) { c.read, c.unsettled[seq] = seq, struct{}{} }

func (c *cursor) release(seq uint64) {
	c.held[seq]--
	if c.held[seq] == 0 {
		delete(c.held, seq)
	}
}

// done reports whether an entry has been settled, and is not held.
func (c *cursor) done(seq uint64) bool {
	_, open := c.unsettled[seq]
	return seq <= c.read && !open && c.held[seq] == 0
}

// position returns the sequence up to which every entry is done.
func (c *cursor) position() uint64 {
	position := c.read
	for seq := range c.unsettled {
		position = min(position, seq-1)
	}
	for seq := range c.held {
		position = min(position, seq-1)
	}
	return position
}
