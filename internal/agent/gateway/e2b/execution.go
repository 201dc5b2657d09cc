package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type line = map[string]any

// An execution is the reply to /execute: lines of JSON.
type execution struct {
	out            *stream[line]
	stdout, stderr text
}

func newExecution(w http.ResponseWriter) *execution {
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := &stream[line]{interval: 5 * time.Second, write: func(l *line) error {
		encoded, err := json.Marshal(l)
		if err == nil {
			_, err = w.Write(append(display.ASCIIJSON(encoded), '\n')) // an SDK garbles a character that is split between two chunks
		}
		if err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}}
	return &execution{out: out, stdout: text{out: out, kind: "stdout"}, stderr: text{out: out, kind: "stderr"}}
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
	return t.send(len(display.TrimSplitEnd(t.partial)))
}

func (t *text) send(n int) error {
	if n == 0 {
		return nil
	}
	part := string(t.partial[:n])
	t.partial = t.partial[n:]
	return t.out.send(line{"type": t.kind, "text": part, "timestamp": time.Now().UnixNano()})
}

// formats names the field of a result for each type of output. Each is text, but for JSON and the binary ones.
var formats = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
	"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf", "application/json": "json", "application/javascript": "javascript",
}

func resultsOf(outputs []wire.Display) (results []line) {
	for i, d := range outputs {
		if i == 0 || d.Item != outputs[i-1].Item {
			results = append(results, line{"type": "result", "is_main_result": d.Value})
		}
		switch result, format := results[len(results)-1], formats[d.Mime]; {
		case format == "png", format == "jpeg", format == "pdf":
			result[format] = d.Data
		case format == "json" && json.Valid(d.Data):
			result[format] = json.RawMessage(d.Data)
		case format != "":
			result[format] = string(d.Data)
		}
	}
	return results
}

// errorOf is nil for code that succeeded. Any other ending needs one, or an SDK takes it for success.
func errorOf(r *client.Result, err error) line {
	raised := *cmp.Or(r.Exception, &wire.Exception{Name: "ExitError", Value: fmt.Sprint("exit status ", r.ExitCode)})
	switch {
	case err != nil:
		raised.Name, raised.Value = "SandboxError", err.Error()
	case r.Status == wire.StatusTimedOut:
		raised.Name, raised.Value = "TimeoutError", "the code outlasted the profile's timeout"
	case r.Status != wire.StatusCompleted:
		raised.Name, raised.Value = "SandboxError", "the sandbox was killed or paused, or reached its timeout"
	case r.ExitCode == 0:
		return nil
	}
	return line{"type": "error", "name": raised.Name, "value": raised.Value, "traceback": raised.Traceback}
}

// end ignores a failure to send, since the caller has then gone.
func (e *execution) end(r *client.Result, err error) {
	if r.Status == wire.StatusPending && r.Error == nil { // it has gone already
		return
	}
	for _, notice := range r.Notices {
		e.stderr.partial = fmt.Appendf(e.stderr.partial, "sandyard: %s: %s\n", notice.Code, notice.Message)
	}
	_, _ = e.stdout.send(len(e.stdout.partial)), e.stderr.send(len(e.stderr.partial))
	for _, l := range append(resultsOf(r.Outputs), errorOf(r, err), line{"type": "end_of_execution"}) {
		if l != nil {
			_ = e.out.send(l)
		}
	}
}
