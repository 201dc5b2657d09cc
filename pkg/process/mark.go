package process

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

// markVariable carries the mark where a resource limit cannot.
const markVariable = "SANDYARD_JOB"

// A Family tells one Supervisor's processes from all others on the machine.
type Family uint32

// NewFamily returns a random Family.
func NewFamily() Family { return Family(1<<29 + rand.Uint32N(1<<29)) }

// A mark is inherited by all the descendants of one started process. Its upper
// half is the Family, and its lower half falls from one mark to the next.
//
// On Linux it is the hard value of a resource limit that the kernel no longer
// uses. That survives exec, setsid, an emptied environment and orphaning, anyone
// may read it, and nobody can raise it to pass for an earlier process.
type mark uint64

func (m mark) family() Family { return Family(m >> 32) }

func (m mark) variable() string { return fmt.Sprintf("%s=%016x", markVariable, uint64(m)) }

func isMarkVariable(variable string) bool { return strings.HasPrefix(variable, markVariable+"=") }

func hasLimit(pid int, want mark) bool {
	got, ok := limitOf(pid)
	return ok && got == want
}

func (f Family) includes(pid int) bool {
	if limit, ok := limitOf(pid); ok {
		return limit.family() == f
	}
	return bytes.Contains(environmentOf(pid), fmt.Appendf(nil, "%s=%08x", markVariable, uint32(f)))
}

// marks issues a Supervisor's marks.
type marks struct {
	family  Family
	inLimit bool
	latest  atomic.Uint64
}

func newMarks(family Family) *marks {
	m := &marks{family: family}
	m.latest.Store(uint64(family)<<32 | (1<<32 - 1))
	m.inLimit = canMarkLimit(mark(m.latest.Load()))
	return m
}

// issue returns a new mark, which the next child inherits.
func (m *marks) issue() mark {
	next := mark(m.latest.Add(^uint64(0)))
	if m.inLimit {
		_ = markLimit(next) // lowering a limit cannot fail
	}
	return next
}

// carries reports whether a descendant has this mark, or has defaced its own.
func (m *marks) carries(pid int, want mark) bool {
	if !m.inLimit {
		return bytes.Contains(environmentOf(pid), []byte(want.variable()))
	}
	got, ok := limitOf(pid)
	return ok && (got == want || got < mark(m.latest.Load()))
}
