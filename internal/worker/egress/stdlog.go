package egress

import (
	"bytes"
	"io"
	"log"
	"slices"
	"sync"
)

// net/http quotes in the standard log what an origin sends past the end of a reply, such as a body for a HEAD. No mask
// has seen those bytes, which can echo a secret, and a Transport has no log of its own.
var unsolicited = []byte("Unsolicited response received on idle HTTP channel")

var guardingLog sync.Mutex

// guardStandardLog keeps that quotation out of the standard log, wherever the program has sent it.
func guardStandardLog() {
	guardingLog.Lock()
	defer guardingLog.Unlock()
	if _, guarded := log.Writer().(guardedLog); !guarded {
		log.SetOutput(guardedLog{log.Writer()})
	}
}

// A guardedLog gets one line in each write.
type guardedLog struct{ next io.Writer }

func (g guardedLog) Write(line []byte) (int, error) {
	before, _, found := bytes.Cut(line, unsolicited)
	if !found {
		return g.next.Write(line)
	}
	_, err := g.next.Write(slices.Concat(before, unsolicited, []byte("\n")))
	return len(line), err
}
