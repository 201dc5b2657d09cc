package queue

import (
	"math/rand/v2"
	"sync"
	"time"
)

// The server sends what comes round again before what is new, so a long queue would hold up every new session.
// Any one entry finds its session an owner, who reads them all. So a few keep coming round, and the others are parked.
const (
	maxCirculating = 16
	// A parked entry comes round after parkFor, or up to twice that, so that they spread out.
	parkFor = 30 * time.Second
)

func parkingTime() time.Duration { return parkFor + rand.N(parkFor) }

// pendingAcks holds the acknowledgements that a session's owner owes.
type pendingAcks struct{ circulating, parked map[uint64]string }

func newPendingAcks() pendingAcks {
	return pendingAcks{circulating: map[uint64]string{}, parked: map[uint64]string{}}
}

// add notes a delivery, and reports whether to park it. The first never is: most entries are settled before a second.
func (p pendingAcks) add(seq uint64, ack string, read bool) (park bool) {
	_, again := p.circulating[seq]
	_, park = p.parked[seq]
	if park || again && read && len(p.circulating) > maxCirculating {
		delete(p.circulating, seq)
		p.parked[seq] = ack
		return true
	}
	p.circulating[seq] = ack
	return false
}

// remove returns the acknowledgement of an entry, and that of a parked one which must now come round in its place. Either may be empty.
func (p pendingAcks) remove(seq uint64) (ack, unparked string) {
	ack = p.circulating[seq] + p.parked[seq]
	delete(p.circulating, seq)
	delete(p.parked, seq)
	if len(p.circulating) < maxCirculating {
		for other, unparked := range p.parked {
			delete(p.parked, other)
			p.circulating[other] = unparked
			return ack, unparked
		}
	}
	return ack, ""
}

// ownerless remembers which entries one dispatcher keeps coming round, of the sessions whose node does not answer.
type ownerless struct {
	mu sync.Mutex
	// recent and earlier cover two spans of time, each longer than any such entry stays away.
	recent, earlier map[Place]map[uint64]bool
	turned          time.Time
}

// circulates reports whether an entry is one of its session's few.
func (o *ownerless) circulates(place Place, seq uint64, now time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if now.Sub(o.turned) > ackWait {
		o.recent, o.earlier, o.turned = map[Place]map[uint64]bool{}, o.recent, now
	}
	if o.recent[place] == nil {
		o.recent[place] = map[uint64]bool{}
	}
	recent, earlier := o.recent[place], o.earlier[place]
	if !recent[seq] && !earlier[seq] && len(recent)+len(earlier) >= maxCirculating {
		return false
	}
	recent[seq] = true
	delete(earlier, seq)
	return true
}
