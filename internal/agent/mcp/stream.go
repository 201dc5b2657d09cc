package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

const maxLineBytes = 32 << 20

// ServeStream serves one client over a pair of streams, such as stdin and
// stdout, until in ends. Jobs that are running then go on.
func ServeStream(ctx context.Context, server *sdk.Server, in io.Reader, out io.Writer) error {
	s := &stream{in: bufio.NewReaderSize(in, 64<<10), out: out}
	return server.Run(ctx, &sdk.IOTransport{Reader: s, Writer: s, MaxLineLength: -1})
}

// A stream answers a line that is not a message, for which the SDK would hang up.
type stream struct {
	in     *bufio.Reader
	unread []byte

	mu  sync.Mutex
	out io.Writer
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		whole, err := display.ReadLine(s.in, maxLineBytes)
		if err != nil && len(whole) == 0 {
			return 0, err
		}
		var failed error
		switch line := bytes.TrimSpace(whole); {
		case len(whole) > maxLineBytes:
			failed = s.reject(jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is over the limit of %d MiB", maxLineBytes>>20))
		case len(line) == 0:
		case !isMessage(line):
			failed = s.reject(jsonrpc.CodeParseError, "the line is not one JSON-RPC 2.0 message")
		default:
			s.unread = append(line, '\n') //nolint:gocritic // the line is ours to keep
		}
		if failed != nil {
			return 0, failed
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func isMessage(line []byte) bool {
	_, err := jsonrpc.DecodeMessage(line)
	return err == nil && json.Valid(line) // DecodeMessage overlooks what follows a message
}

func (s *stream) reject(code int, message string) error {
	_, err := fmt.Fprintf(s, `{"jsonrpc":"2.0","id":null,"error":{"code":%d,"message":%q}}`+"\n", code, message)
	return err
}

// Write is given whole messages.
func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Write(p)
}

func (*stream) Close() error { return nil }
