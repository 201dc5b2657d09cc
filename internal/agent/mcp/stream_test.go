package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	ping1, ping2 = `{"jsonrpc":"2.0","id":1,"method":"ping"}`, `{"jsonrpc":"2.0","id":"2","method":"ping"}`
	hang3        = `{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"hang"}}`
	cancel3      = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":3}}`
)

// converse sends each line once the server is idle, and describes the answers that follow the handshake.
func converse(t *testing.T, version string, lines ...string) (answers []string) {
	server := sdk.NewServer(&sdk.Implementation{Name: "test"}, nil)
	server.AddTool(&sdk.Tool{Name: "hang", InputSchema: schemaOf[struct{}]()}, func(ctx context.Context, _ *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		<-ctx.Done()
		return text("ended"), nil
	})
	in, feed := io.Pipe()
	defer feed.Close()
	var out bytes.Buffer
	go func() {
		if err := ServeStream(context.Background(), server, in, &out); err != nil {
			t.Error(err)
		}
	}()
	handshake := `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"` + version + `"}}`
	for _, line := range append([]string{handshake}, lines...) {
		fmt.Fprintln(feed, line)
		synctest.Wait()
	}
	for line := range strings.Lines(out.String()) {
		answers = append(answers, describeAnswer(t, []byte(line)))
	}
	return answers[1:]
}

// describeAnswer gives a response's id, and its error's code after a colon.
func describeAnswer(t *testing.T, answer []byte) string {
	var batch []json.RawMessage
	if json.Unmarshal(answer, &batch) == nil {
		var parts []string
		for _, part := range batch {
			parts = append(parts, describeAnswer(t, part))
		}
		return fmt.Sprint(slices.Sorted(slices.Values(parts)))
	}
	var response struct {
		ID    json.RawMessage
		Error *jsonrpc.Error
	}
	if err := json.Unmarshal(answer, &response); err != nil {
		t.Fatalf("%s: %v", answer, err)
	}
	if response.Error != nil {
		return fmt.Sprintf("%s:%d", cmp.Or(string(response.ID), "none"), response.Error.Code) // MCP leaves out an id that is unknown
	}
	return string(response.ID)
}

func TestStream(t *testing.T) {
	t.Parallel()
	const old, current = "2025-03-26", "2025-11-25"
	batch := func(messages ...string) string { return "[" + strings.Join(messages, ",") + "]" }
	for _, c := range []struct {
		name, version string
		lines, want   []string
	}{
		{"a batch", old, []string{batch(ping1, cancel3, "7", ping2)}, []string{`["2" 1 none:-32600]`}},
		{"a batch of notifications", old, []string{batch(cancel3), ping1}, []string{"1"}},
		{"a batch of a wrong size", old, []string{"[]", batch(slices.Repeat([]string{cancel3}, 101)...)}, []string{"none:-32600", "none:-32600"}},
		{"a batch in a version without them", current, []string{batch(ping1), ping2}, []string{"none:-32600", `"2"`}},
		{"a cancelled call", current, []string{hang3, cancel3, ping1}, []string{"1"}},
		{"a cancelled call in a batch", old, []string{batch(hang3, ping1), ping2, cancel3}, []string{`"2"`, "[1]"}},
		{"a cancellation of nothing", current, []string{cancel3, strings.Replace(ping1, "1", "3", 1)}, []string{"3"}},
		{"a malformed cancellation", current, []string{strings.Replace(cancel3, "3", "[]", 1), ping1}, []string{"1"}},
		{"an id in use", current, []string{hang3, hang3, cancel3}, []string{"none:-32600"}},
		{"what is no message", current, []string{"{", ping1 + " {}", `{"id":5,"method":"ping"}`}, []string{"none:-32700", "none:-32700", "5:-32600"}},
		{"a BOM, CRLF and a blank line", current, []string{"\uFEFF" + ping1 + "\r", " "}, []string{"1"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				if got := converse(t, c.version, c.lines...); !slices.Equal(got, c.want) {
					t.Errorf("answers = %q, want %q", got, c.want)
				}
			})
		})
	}
}

// FuzzStream requires that a line is passed on or answered, and that an answer is one line of JSON.
func FuzzStream(f *testing.F) {
	for _, line := range []string{ping1, "nonsense", "[]", "[" + hang3 + "," + hang3 + ",{}]", `{"jsonrpc":"2.0","id":"a","result":{}} {}`} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		var out bytes.Buffer
		s, r := &stream{version: versionsWithBatches[0], replies: &replies{out: &out, open: map[jsonrpc.ID]*reply{}}}, &reply{}
		messages := s.parse([]byte(line), r)
		err := s.replies.flush(r)
		for _, message := range messages {
			if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && err == nil {
				err = s.replies.send(&jsonrpc.Response{ID: request.ID, Result: []byte("{}")})
			}
		}
		blank := strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF")) == ""
		switch {
		case err != nil, len(s.replies.open) > 0:
			t.Errorf("error = %v, with %d calls open", err, len(s.replies.open))
		case out.Len() == 0 && len(messages) == 0 && !blank:
			t.Error("the line was lost")
		case out.Len() > 0 && (!json.Valid(out.Bytes()) || strings.Count(out.String(), "\n") != 1):
			t.Errorf("answer = %q", &out)
		}
	})
}
