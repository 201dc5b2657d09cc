package queue

import (
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// An Entry is one message of a session's log. Nothing about it has been verified.
type Entry struct {
	Place   Place
	Seq     uint64
	Message []byte
	// Accepted is when the server stored it, by the server's clock. It is zero for a query.
	Accepted time.Time
	Hints
	// Inherited says that an earlier owner may have admitted it, or even answered it.
	Inherited bool
}

// Hints travel beside a request, unsigned. None lets it do more.
type Hints struct {
	// Followed says that the sender means to read the output live.
	Followed bool
	// Trace is the sender's W3C traceparent.
	Trace string
	// Restored says that it comes from a back-up. It may have run since, and so must not start.
	Restored bool
}

func (h Hints) header() nats.Header {
	header := nats.Header{}
	if h.Followed {
		header.Set(headerFollow, "1")
	}
	if h.Trace != "" {
		header.Set(headerTrace, h.Trace)
	}
	if h.Restored {
		header.Set(headerRestored, "1")
	}
	return header
}

func hintsOf(header nats.Header) Hints {
	return Hints{Followed: header.Get(headerFollow) != "", Trace: header.Get(headerTrace), Restored: header.Get(headerRestored) != ""}
}

// serverHeader reads a header of a republished message. The server's value comes after any that the publisher sent.
func serverHeader(m *nats.Msg, name string) string {
	if m == nil {
		return ""
	}
	values := m.Header.Values(name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// serverSequence is serverHeader for a number, and gives zero if there is none.
func serverSequence(m *nats.Msg, name string) uint64 {
	seq, _ := strconv.ParseUint(serverHeader(m, name), 10, 64)
	return seq
}
