package queue

var SendChunk = Streams.sendChunk

func (c *Conn) MessagesReceived() uint64 { return c.nc.Stats().InMsgs }

func (s *Session) Parked() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.acks.parked)
}
