package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

const (
	maxLineBytes = 32 << 20
	maxBatchSize = 100
)

// versionsWithBatches are those of MCP in which a line may hold a list of messages.
var versionsWithBatches = []string{"2025-03-26", "2024-11-05"}

// ServeStream serves one client over a pair of streams, such as stdin and
// stdout, until in ends. Jobs that are running then go on.
func ServeStream(ctx context.Context, server *sdk.Server, in io.Reader, out io.Writer) error {
	return server.Run(ctx, newStream(in, out))
}

// A stream is MCP's stdio transport. The SDK's own hangs up at a line that is not a
// message, answers a call that was cancelled, and never answers a batch that has a notification.
type stream struct {
	in       *bufio.Reader
	replies  *replies
	messages chan jsonrpc.Message
	// ended has the cause once nothing more will be read.
	ended context.Context //nolint:containedctx // it is a signal with a cause, and no request's
	end   context.CancelCauseFunc
	// version is the one that the handshake asked for. Only the reading goroutine uses it.
	version string
}

func newStream(in io.Reader, out io.Writer) *stream {
	s := &stream{in: bufio.NewReaderSize(in, 64<<10), replies: &replies{out: out, open: map[jsonrpc.ID]*reply{}}, messages: make(chan jsonrpc.Message)}
	s.ended, s.end = context.WithCancelCause(context.Background())
	return s
}

// Connect starts a goroutine that ends with the input, since a read of stdin cannot be interrupted.
func (s *stream) Connect(context.Context) (sdk.Connection, error) {
	go func() { s.end(s.readLines()) }()
	return s, nil
}

func (s *stream) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-s.messages:
		return message, nil
	case <-s.ended.Done():
		return nil, context.Cause(s.ended)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *stream) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.replies.send(message)
}

func (s *stream) Close() error {
	s.end(io.EOF)
	return nil
}

func (*stream) SessionID() string { return "" }

func (s *stream) readLines() error {
	for {
		line, err := display.ReadLine(s.in, maxLineBytes)
		if err != nil && len(line) == 0 {
			return err
		}
		r := &reply{}
		messages := s.parse(line, r)
		if err := s.replies.flush(r); err != nil {
			return err
		}
		for _, message := range messages {
			s.observe(message)
			select {
			case s.messages <- message:
			case <-s.ended.Done():
				return nil
			}
		}
	}
}

// parse returns the messages of a line. It adds their calls to r, and an error for each part that is wrong.
func (s *stream) parse(whole []byte, r *reply) (messages []jsonrpc.Message) {
	refuse := func(id jsonrpc.ID, code int64, why string) {
		r.responses = append(r.responses, &jsonrpc.Response{ID: id, Error: &jsonrpc.Error{Code: code, Message: why}})
	}
	line := bytes.TrimSpace(bytes.TrimPrefix(whole, []byte("\uFEFF")))
	var parts []json.RawMessage
	switch {
	case len(whole) > maxLineBytes:
		refuse(jsonrpc.ID{}, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is over the limit of %d MiB", maxLineBytes>>20))
	case len(line) == 0:
	case !json.Valid(line):
		refuse(jsonrpc.ID{}, jsonrpc.CodeParseError, "the line is not one JSON value")
	case line[0] != '[':
		parts = append(parts, line)
	case !slices.Contains(versionsWithBatches, s.version):
		refuse(jsonrpc.ID{}, jsonrpc.CodeInvalidRequest, "a batch needs a handshake for MCP 2025-03-26 or earlier")
	case json.Unmarshal(line, &parts) != nil, len(parts) == 0, len(parts) > maxBatchSize:
		refuse(jsonrpc.ID{}, jsonrpc.CodeInvalidRequest, fmt.Sprintf("a batch has 1 to %d messages", maxBatchSize))
		return nil
	default:
		r.batch = true
	}
	for _, part := range parts {
		message, err := jsonrpc.DecodeMessage(part)
		switch request, _ := message.(*jsonrpc.Request); {
		case err != nil:
			refuse(idIn(part, "id"), jsonrpc.CodeInvalidRequest, "this is not a JSON-RPC 2.0 message")
		case request != nil && request.IsCall() && !s.replies.expect(r, request.ID):
			refuse(jsonrpc.ID{}, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the id %.40v is that of a request that has not been answered", request.ID.Raw()))
		default:
			messages = append(messages, message)
		}
	}
	return messages
}

// observe notes what a message changes for the transport.
func (s *stream) observe(message jsonrpc.Message) {
	request, _ := message.(*jsonrpc.Request)
	if request == nil {
		return
	}
	if id := CancelledID(request); id.IsValid() {
		s.replies.cancel(id)
	}
	var handshake sdk.InitializeParams
	if request.Method == "initialize" && s.version == "" && json.Unmarshal(request.Params, &handshake) == nil {
		s.version = handshake.ProtocolVersion
	}
}

// CancelledID returns the id of the request that a message cancels. It is not valid for any other message.
func CancelledID(message *jsonrpc.Request) jsonrpc.ID {
	if message.Method != "notifications/cancelled" {
		return jsonrpc.ID{}
	}
	return idIn(message.Params, "requestId")
}

// idIn returns the id that a JSON object has under a key, or one that is not valid.
func idIn(object []byte, key string) jsonrpc.ID {
	var members map[string]any
	_ = json.Unmarshal(object, &members)
	id, _ := jsonrpc.MakeID(members[key])
	return id
}
