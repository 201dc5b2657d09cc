package mcp

import (
	"bytes"
	"io"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// A reply answers one line: a call, or a batch. It is written once nothing is missing, unless it is empty.
type reply struct {
	batch     bool
	missing   int
	cancelled []jsonrpc.ID
	responses []jsonrpc.Message
}

// replies writes a stream's output. It is safe for concurrent use.
type replies struct {
	mu   sync.Mutex
	out  io.Writer
	open map[jsonrpc.ID]*reply // by the calls that they lack
}

// expect makes a call part of a reply. It reports false if the id is in use.
func (rs *replies) expect(r *reply, id jsonrpc.ID) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.open[id] != nil {
		return false
	}
	rs.open[id] = r
	r.missing++
	return true
}

// cancel has a call's response dropped. It ignores an id that is not in use.
func (rs *replies) cancel(id jsonrpc.ID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r := rs.open[id]; r != nil && !slices.Contains(r.cancelled, id) {
		r.cancelled = append(r.cancelled, id)
	}
}

// flush writes a reply that expects no call.
func (rs *replies) flush(r *reply) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.writeIfWhole(r)
}

func (rs *replies) send(message jsonrpc.Message) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	response, _ := message.(*jsonrpc.Response)
	if response == nil || rs.open[response.ID] == nil {
		return rs.writeLine(false, message)
	}
	r := rs.open[response.ID]
	delete(rs.open, response.ID)
	r.missing--
	if !slices.Contains(r.cancelled, response.ID) {
		r.responses = append(r.responses, response)
	}
	return rs.writeIfWhole(r)
}

func (rs *replies) writeIfWhole(r *reply) error {
	if r.missing > 0 || len(r.responses) == 0 {
		return nil
	}
	return rs.writeLine(r.batch, r.responses...)
}

func (rs *replies) writeLine(asList bool, messages ...jsonrpc.Message) (err error) {
	encoded := make([][]byte, len(messages))
	for i, message := range messages {
		encoded[i], err = jsonrpc.EncodeMessage(message)
		if err != nil {
			return err
		}
	}
	line := bytes.Join(encoded, []byte(","))
	if asList {
		line = slices.Concat([]byte("["), line, []byte("]"))
	}
	_, err = rs.out.Write(append(line, '\n'))
	return err
}
