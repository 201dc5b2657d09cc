package queue

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// RevocationDelay is how long an agent goes by the revocations that it has last asked for.
const RevocationDelay = 5 * time.Second

// maxRevocationPages bounds what an agent reads at once, at about 25,000 revocations.
const maxRevocationPages = 64

// revocationPageBytes leaves room for the adverts in one reply.
const revocationPageBytes = 256 << 10

// A revocationPage goes with the adverts, and tells an agent of the workers and operators that are revoked.
type revocationPage struct {
	Records [][]byte `msgpack:"records,omitempty"`
	// Cursor says what the agent has now. With it in headerRevoked, the next question gets only the rest.
	Cursor string `msgpack:"cursor,omitempty"`
	More   bool   `msgpack:"more,omitempty"`
}

// page starts from the beginning if the cursor is that of another list.
func (l *endedList) page(cursor string) (page revocationPage) {
	text, same := strings.CutPrefix(cursor, l.digest+":")
	next, _ := strconv.Atoi(text)
	if !same || next < 0 || next > len(l.sealed) {
		next = 0
	}
	for size := 0; next < len(l.sealed) && size < revocationPageBytes; next++ {
		page.Records, size = append(page.Records, l.sealed[next]), size+len(l.sealed[next])
	}
	page.Cursor, page.More = fmt.Sprintf("%s:%d", l.digest, next), next < len(l.sealed)
	return page
}
