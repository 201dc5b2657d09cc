package e2b

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"time"

	"connectrpc.com/connect"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

const envdPort = "49983"

// An envd is the daemon inside one sandbox.
type envd struct {
	files hosted.API
	start *connect.Client[e2bapi.Start, e2bapi.ProcessReply]
	token string
}

func newEnvd(base, id, token string) *envd {
	header := http.Header{}
	header.Set(e2bapi.HeaderSandbox, id)
	header.Set(e2bapi.HeaderPort, envdPort)
	return &envd{
		token: token,
		files: hosted.API{Name: "E2B", URL: base, Header: header, KeyHeader: e2bapi.HeaderAccessToken, Key: func() (string, error) { return token, nil }},
		start: connect.NewClient[e2bapi.Start, e2bapi.ProcessReply](hosted.HTTP, base+e2bapi.ProcessService+"Start",
			connect.WithCodec(e2bapi.Codec{}), connect.WithReadMaxBytes(2*remote.MaxPrinted), connect.WithAcceptCompression("gzip", nil, nil)),
	}
}

// Exec passes on no limit and no deadline: envd would kill at it, and a server may take the job's supervisor too.
func (e *envd) Exec(ctx context.Context, script string, _ time.Duration) ([]byte, error) {
	endless, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	request := connect.NewRequest(&e2bapi.Start{Process: e2bapi.Program{Cmd: "/bin/sh", Args: []string{"-c", script}}, Stdin: new(false)})
	maps.Copy(request.Header(), e.files.Header)
	request.Header().Set(e2bapi.HeaderAccessToken, e.token)
	events, err := e.start.CallServerStream(endless, request)
	if err != nil {
		return nil, e.classify(err)
	}
	defer func() { _ = events.Close() }() // all has been read that is wanted

	var stdout, stderr []byte
	for events.Receive() {
		if data := events.Msg().Event.Data; data != nil {
			stdout, stderr = append(stdout, data.Stdout...), append(stderr, data.Stderr...)
		}
		if len(stdout)+len(stderr) > remote.MaxPrinted {
			return nil, errors.New("the sandbox printed more than any reply holds")
		}
	}
	if err := events.Err(); err != nil {
		return nil, e.classify(err)
	}
	return append(stdout, stderr...), nil
}

func (e *envd) classify(err error) error {
	redacted := fmt.Errorf("E2B could not run a command: %.400s", hosted.Redact(err.Error(), e.token))
	if code := connect.CodeOf(err); code == connect.CodeUnavailable || code == connect.CodeResourceExhausted {
		return &remote.TransientError{Err: redacted}
	}
	return redacted
}

func (e *envd) Upload(ctx context.Context, path string, content []byte) error {
	file := hosted.File{Field: "file", Name: path, Content: content}
	return e.files.Try(ctx, hosted.Call{Method: http.MethodPost, Path: "/files?" + url.Values{"path": {path}}.Encode(), In: file})
}
