package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
)

// FuzzStream requires that each line is either passed on or answered, and that the SDK would hang up at none.
func FuzzStream(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":7,"method":"ping"}` + "\r\n\nnonsense\n[]\n" + `{"jsonrpc":"2.0","id":"a","result":{}} {}`)
	f.Fuzz(func(t *testing.T, input string) {
		var answers bytes.Buffer
		passed, err := io.ReadAll(&stream{in: bufio.NewReaderSize(strings.NewReader(input), 16), out: &answers})
		if err != nil {
			t.Fatal(err)
		}
		unanswered := 0
		for line := range strings.Lines(input) {
			if strings.TrimSpace(line) != "" {
				unanswered++
			}
		}
		for line := range strings.Lines(string(passed) + answers.String()) {
			var message map[string]json.RawMessage
			if unanswered--; json.Unmarshal([]byte(line), &message) != nil || message["jsonrpc"] == nil {
				t.Errorf("%q is no message", line)
			}
		}
		if unanswered != 0 {
			t.Errorf("passed on %q and answered %q, want one line for each", passed, &answers)
		}
	})
}
