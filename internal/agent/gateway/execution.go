package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type line = map[string]any

// An execution is the reply to /execute: lines of JSON.
type execution struct {
	out            *stream[line]
	stdout, stderr text
	isCell         bool

	mu sync.Mutex // guards stderr and held
	// held is the stderr of a cell from where a traceback begins. If the cell ends soon, that is its error.
	held []byte
}

// A traceback is held for no longer than this, and is not as large.
const holdFor, maxHeldBytes = time.Second, 256 << 10

func newExecution(w http.ResponseWriter, isCell bool) *execution {
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := &stream[line]{interval: 5 * time.Second, write: func(l *line) error {
		encoded, err := json.Marshal(l)
		if err == nil {
			_, err = w.Write(append(asciiOnly(encoded), '\n'))
		}
		if err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}}
	return &execution{out: out, stdout: text{out: out, kind: "stdout"}, stderr: text{out: out, kind: "stderr"}, isCell: isCell}
}

// asciiOnly escapes JSON for an SDK that garbles a character which is split between two chunks.
func asciiOnly(encoded []byte) (escaped []byte) {
	for _, r := range string(encoded) {
		if r < utf8.RuneSelf {
			escaped = append(escaped, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// begin sends the headers, which end an SDK's wait for the request.
func (e *execution) begin() {
	_ = e.out.send(line{"type": "keepalive"})
	e.out.keepAlive(line{"type": "keepalive"})
}

// A text is one output stream, sent in whole characters.
type text struct {
	out     *stream[line]
	kind    string
	partial []byte
}

func (t *text) write(p []byte) error {
	t.partial = append(t.partial, p...)
	whole := len(t.partial)
	for i := whole - 1; i >= max(0, len(t.partial)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(t.partial[i]) && !utf8.FullRune(t.partial[i:]) {
			whole = i
		}
	}
	return t.send(whole)
}

func (t *text) send(n int) error {
	if n == 0 {
		return nil
	}
	part := string(t.partial[:n])
	t.partial = t.partial[n:]
	return t.out.send(line{"type": t.kind, "text": part, "timestamp": time.Now().UnixNano()})
}

var (
	tracebackStart = regexp.MustCompile(`(  \+ Exception Group )?Traceback \(most recent call last\):\n|  File "<.*", line \d+\n`)
	// raised finds the last exception: after a frame's indented lines, its name and the rest.
	raised = regexp.MustCompile(`(?s)^.*File "[^\n]*\n(?:  [ |] [^\n]*\n|  \[[^\n]*\n)*(?:  \| )?(?:\w+\.|<locals>\.)*(\w+)(?:: (.*?))?\n?$`)
)

func (e *execution) writeStderr(p []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if at := tracebackStart.FindIndex(p); e.held != nil {
		e.held, p = append(e.held, p...), nil
	} else if at != nil && e.isCell {
		e.held, p = bytes.Clone(p[at[0]:]), p[:at[0]]
		time.AfterFunc(holdFor, func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			_ = e.release()
		})
	}
	if err := e.stderr.write(p); err != nil || len(e.held) <= maxHeldBytes {
		return err
	}
	return e.release()
}

func (e *execution) release() error {
	held := e.held
	e.held = nil
	return e.stderr.write(held)
}

// formats names the field of a result for each type of output. All but the binary ones are text.
var formats = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
	"image/png": "png", "image/jpeg": "jpeg",
}

func resultsOf(outputs []wire.Display) (results []line) {
	for i, d := range outputs {
		if i == 0 || d.Item != outputs[i-1].Item {
			results = append(results, line{"type": "result", "is_main_result": d.Value})
		}
		switch result, format := results[len(results)-1], formats[d.Mime]; {
		case format == "png", format == "jpeg":
			result[format] = d.Data
		case format != "":
			result[format] = string(d.Data)
		}
	}
	return results
}

// errorOf is nil for code that succeeded. Any other ending needs one, or an SDK takes it for success.
func (e *execution) errorOf(r *client.Result, err error) line {
	var name, value, traceback string
	last := e.held
	if at := tracebackStart.FindIndex(r.Stderr); last == nil && at != nil && e.isCell {
		last = r.Stderr[at[0]:]
	}
	switch match := raised.FindSubmatch(last); {
	case err != nil:
		name, value = "SandboxError", err.Error()
	case r.Status == wire.StatusTimedOut:
		name, value = "TimeoutError", "the code outlasted the profile's timeout"
	case r.Status != wire.StatusCompleted:
		name, value = "SandboxError", "the sandbox was killed or paused, or reached its timeout"
	case r.ExitCode == 0:
		return nil
	case match != nil:
		name, value, traceback, e.held = string(match[1]), strings.TrimSuffix(string(match[2]), "\n"), string(last), nil
	default:
		name, value = "ExitError", fmt.Sprint("exit status ", r.ExitCode)
	}
	return line{"type": "error", "name": name, "value": value, "traceback": traceback}
}

// end ignores a failure to send, since the caller has then gone.
func (e *execution) end(r *client.Result, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	failed := e.errorOf(r, err)
	_ = e.release()
	for _, notice := range r.Notices {
		e.stderr.partial = fmt.Appendf(e.stderr.partial, "sandyard: %s: %s\n", notice.Code, notice.Message)
	}
	_, _ = e.stdout.send(len(e.stdout.partial)), e.stderr.send(len(e.stderr.partial))
	for _, l := range append(resultsOf(r.Outputs), failed, line{"type": "end_of_execution"}) {
		if l != nil {
			_ = e.out.send(l)
		}
	}
}
