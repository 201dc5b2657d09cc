package gateway

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// E2B's file calls reach all that a command can, and the fleet's own only the
// workspace. So each is a command: an errand, which this script carries out.
//
//go:embed errand.py
var errandScript string

// maxReplyBytes bounds what a sandbox can make the gateway hold.
const maxReplyBytes = 16 << 20

// errand puts its name and request first, where the audit shows them.
func errand(name string, request any) client.Action {
	text, _ := json.Marshal(request) // only our own types
	return client.Argv("python3", "-I", "-S", "-c", "import sys; exec(sys.argv[3])", name, string(text), errandScript)
}

// errandFailure is nil if the errand was done.
func errandFailure(r *client.Result, err error) error {
	status, message, _ := strings.Cut(strings.TrimSpace(string(r.Stderr)), " ")
	code, _ := strconv.Atoi(status)
	switch {
	case err != nil:
		return err
	case r.Status == wire.StatusTimedOut:
		return failure(http.StatusGatewayTimeout, "the call outlasted the profile's timeout")
	case r.Status != wire.StatusCompleted, r.StdoutLost > 0:
		return failure(http.StatusInternalServerError, "the call was cut short, and may have been done in part")
	case r.ExitCode == 0:
		return nil
	case rpcCodes[code] != 0:
		return failure(code, "%.1000s", message)
	}
	return failure(http.StatusInternalServerError, "the gateway needs python3, 3.8 or later, in the sandbox; that gave: %.500s", r.Stderr)
}

// ask runs an errand, and decodes any reply.
func (s *sandbox) ask(ctx context.Context, name string, request, reply any) error {
	return s.askWith(ctx, s.in(), name, request, reply)
}

func (s *sandbox) askWith(ctx context.Context, o client.Options, name string, request, reply any) error {
	var text bytes.Buffer
	o.Stdout = sink(func(p []byte) error {
		text.Write(p[:min(len(p), maxReplyBytes-text.Len())])
		return nil
	})
	if err := errandFailure(s.client.Do(ctx, errand(name, request), o)); err != nil || text.Len() == 0 {
		return err
	}
	if text.Len() == maxReplyBytes {
		return failure(http.StatusBadRequest, "the reply would be over the limit of %d MiB; ask for less", maxReplyBytes>>20)
	}
	return json.Unmarshal(text.Bytes(), reply)
}

// abandon cancels a job whose caller has gone. If that fails, the job's timeout ends it.
func abandon(ctx context.Context, task *client.Task) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	_ = task.Cancel(ctx)
}
