package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// The guest has no operation that watches a folder, so this script does.
//
//go:embed watch.py
var watchScript string

// maxReplyBytes bounds what a script can make the gateway hold.
const maxReplyBytes = 16 << 20

func (g *router) routeWatches() {
	streaming(g, e2bapi.FilesystemService+"WatchDir", watch)
	unary(g, e2bapi.FilesystemService+"CreateWatcher", createWatcher)
	unary(g, e2bapi.FilesystemService+"GetWatcherEvents", drainWatcher)
	unary(g, e2bapi.FilesystemService+"RemoveWatcher", removeWatcher)
}

// watchFailure is nil if the script succeeded.
func watchFailure(r *client.Result, err error) error {
	status, known := map[int]int{2: http.StatusNotFound, 3: http.StatusBadRequest}[r.ExitCode]
	switch err = cmp.Or(err, unfinished(r)); {
	case err != nil, r.ExitCode == 0:
		return err
	case known:
		return failure(status, "%.1000s", bytes.TrimSpace(r.Stderr))
	}
	return failure(http.StatusInternalServerError, "a watch needs python3, 3.8 or later, in the sandbox; that gave: %.500s", r.Stderr)
}

// startScript starts watch.py. The Task's Wait passes on each line of the reply.
func startScript(ctx context.Context, s *sandbox, o client.Options, mode string, in *e2bapi.FileRequest, onReply func(e2bapi.FileReply) error) (*client.Task, error) {
	var held []byte
	o.Stdout = sink(func(p []byte) error {
		for held = append(held, p...); ; {
			line, rest, whole := bytes.Cut(held, []byte("\n"))
			if !whole && len(held) < maxReplyBytes {
				return nil
			}
			var message e2bapi.FileReply
			held = rest
			if json.Unmarshal(line, &message) == nil {
				if err := onReply(message); err != nil {
					return err
				}
			}
		}
	})
	request, _ := json.Marshal(in) // only our own types
	// The mode and the request come before the script, where the audit shows them.
	task, _, err := s.Start(ctx, client.Argv("python3", "-I", "-S", "-c", "import sys; exec(sys.argv.pop())", mode, string(request), watchScript), o)
	return task, err
}

func watch(ctx context.Context, s *sandbox, in *e2bapi.FileRequest, out *stream[e2bapi.FileReply]) error {
	o := s.options()
	o.Background = true
	task, err := startScript(ctx, s, o, "watch", in, func(message e2bapi.FileReply) error {
		if message.Start != nil {
			defer out.keepAlive(e2bapi.FileReply{Keepalive: &e2bapi.Empty{}})
		}
		return out.send(message)
	})
	if err != nil {
		return err
	}
	defer api.Abandon(ctx, task)
	return watchFailure(task.Wait(ctx))
}

// createWatcher is for the SDK that polls. The watcher's id is its job's, and its events wait in the sandbox.
func createWatcher(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	in.WatcherID = "watcher." + rand.Text()
	starting, started := context.WithCancel(ctx)
	defer started()
	o := s.options()
	o.ID, o.Background = in.WatcherID, true
	task, err := startScript(ctx, s, o, "spool", in, func(e2bapi.FileReply) error {
		started()
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := watchFailure(task.Wait(starting)); starting.Err() == nil || ctx.Err() != nil {
		api.Abandon(ctx, task)
		return nil, err
	}
	return &e2bapi.FileReply{WatcherID: in.WatcherID}, nil
}

func findWatcher(ctx context.Context, s *sandbox, id string) (*client.Task, error) {
	jobs, err := s.Client.Jobs(ctx, s.options())
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(jobs, func(j client.Job) bool { return j.ID == id }); i >= 0 {
		return s.Client.Task(jobs[i].Task, nil, nil)
	}
	return nil, failure(http.StatusNotFound, "there is no watcher %.60q; a pause ends them", id)
}

func drainWatcher(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	if _, err := findWatcher(ctx, s, in.WatcherID); err != nil {
		return nil, err
	}
	out := &e2bapi.FileReply{}
	task, err := startScript(ctx, s, s.options(), "drain", in, func(drained e2bapi.FileReply) error {
		*out = drained
		return nil
	})
	if err != nil {
		return nil, err
	}
	return out, watchFailure(task.Wait(ctx))
}

func removeWatcher(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.Empty, error) {
	task, err := findWatcher(ctx, s, in.WatcherID)
	if err == nil {
		err = task.Cancel(ctx)
	}
	if err != nil {
		return nil, err
	}
	_, err = onState(ctx, s, `rm -f "watchers/$1"`, in.WatcherID)
	return &e2bapi.Empty{}, err
}
