package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// follow starts an errand in the background, under an id. Its Wait passes on each line of the reply.
func (s *sandbox) follow(ctx context.Context, id, name string, in *e2bapi.FileRequest, hear func(e2bapi.FileReply) error) (*client.Task, error) {
	var held []byte
	o := s.in()
	o.ID, o.Background = id, true
	o.Stdout = sink(func(p []byte) error {
		for held = append(held, p...); ; {
			line, rest, whole := bytes.Cut(held, []byte("\n"))
			if !whole && len(held) < maxReplyBytes {
				return nil
			}
			var message e2bapi.FileReply
			if held = rest; json.Unmarshal(line, &message) == nil {
				if err := hear(message); err != nil {
					return err
				}
			}
		}
	})
	task, _, err := s.client.Start(ctx, errand(name, in), o)
	return task, err
}

func (s *sandbox) watch(ctx context.Context, in *e2bapi.FileRequest, out *stream[e2bapi.FileReply]) error {
	task, err := s.follow(ctx, "", "watch", in, func(message e2bapi.FileReply) error {
		if message.Start != nil {
			defer out.keepAlive(e2bapi.FileReply{Keepalive: &e2bapi.Empty{}})
		}
		return out.send(message)
	})
	if err != nil {
		return err
	}
	defer abandon(ctx, task)
	return errandFailure(task.Wait(ctx))
}

// createWatcher is for the SDK that polls. The watcher's id is its job's, and its events wait in the sandbox.
func (s *sandbox) createWatcher(ctx context.Context, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	in.WatcherID = "watcher." + rand.Text()
	starting, started := context.WithCancel(ctx)
	defer started()
	task, err := s.follow(ctx, in.WatcherID, "spool", in, func(e2bapi.FileReply) error {
		started()
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := errandFailure(task.Wait(starting)); starting.Err() == nil || ctx.Err() != nil {
		abandon(ctx, task)
		return nil, err
	}
	return &e2bapi.FileReply{WatcherID: in.WatcherID}, nil
}

func (s *sandbox) watcher(ctx context.Context, id string) (*client.Task, error) {
	jobs, err := s.client.Jobs(ctx, s.in())
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(jobs, func(j client.Job) bool { return j.ID == id }); i >= 0 {
		return s.client.Task(jobs[i].Task, nil, nil)
	}
	return nil, failure(http.StatusNotFound, "there is no watcher %.60q; a pause ends them", id)
}

func (s *sandbox) drainWatcher(ctx context.Context, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	if _, err := s.watcher(ctx, in.WatcherID); err != nil {
		return nil, err
	}
	out := &e2bapi.FileReply{}
	return out, s.ask(ctx, "drain", in, out)
}

func (s *sandbox) removeWatcher(ctx context.Context, in *e2bapi.FileRequest) (*e2bapi.Empty, error) {
	task, err := s.watcher(ctx, in.WatcherID)
	if err == nil {
		err = task.Cancel(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &e2bapi.Empty{}, s.ask(ctx, "forget watcher", in, nil)
}
