package daytona

import (
	"context"
	"net/http"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

// A toolbox is the API inside one sandbox.
type toolbox struct{ api hosted.API }

func (t toolbox) Exec(ctx context.Context, script string, limit time.Duration) ([]byte, error) {
	var reply struct {
		Result string `json:"result"` // stdout and stderr, merged
	}
	request := map[string]any{"command": script, "timeout": remote.Ceil(limit, time.Second)}
	err := t.api.Try(ctx, hosted.Call{Method: http.MethodPost, Path: "/process/execute", In: request, Out: &reply})
	return []byte(reply.Result), err
}

func (t toolbox) Upload(ctx context.Context, path string, content []byte) error {
	file := hosted.File{Fields: map[string]string{"files[0].path": path}, Field: "files[0].file", Name: "upload", Content: content}
	return t.api.Try(ctx, hosted.Call{Method: http.MethodPost, Path: "/files/bulk-upload", In: file})
}
