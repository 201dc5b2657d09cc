package api

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Mount is written SNAPSHOT:/PATH, in a flag and in JSON.
type Mount wire.Mount

// UnmarshalText leaves it to package wire to judge the two parts.
func (m *Mount) UnmarshalText(text []byte) error {
	snapshot, path, found := strings.Cut(string(text), ":/")
	if !found || snapshot == "" {
		return fmt.Errorf("%.100q is not a snapshot and an absolute path, such as corpus:/data", text)
	}
	*m = Mount{Snapshot: snapshot, Path: "/" + strings.TrimRight(path, "/")}
	return nil
}

// WireMounts returns mounts as client.Options has them.
func WireMounts(mounts []Mount) (converted []wire.Mount) {
	for _, m := range mounts {
		converted = append(converted, wire.Mount(m))
	}
	return converted
}

func (r *Request) save() wire.SnapshotOptions {
	return wire.SnapshotOptions{Name: r.Name, Shared: r.Shared, Keep: wire.MillisOf(time.Duration(r.Keep))}
}

// snapshotAction gives the zero Action for a request that is a Call.
func (r *Request) snapshotAction() (client.Action, error) {
	switch r.Op { //nolint:exhaustive // the default is right for any other
	case wire.OpSnapshot:
		return client.CreateSnapshot(r.save()), nil
	case wire.OpRemoveSnapshot:
		return client.RemoveSnapshot(r.Snapshot), nil
	case wire.OpRestore:
		return client.Restore(r.Snapshot), nil
	case wire.OpExport, wire.OpImport:
		if r.Local == "" {
			return client.Action{}, fmt.Errorf(`%s needs "local", the path of the tar`, r.Op)
		}
		if r.Op == wire.OpImport {
			return client.Import(r.Local, r.save()), nil
		}
		return client.Export(r.Snapshot, r.Local), nil
	case wire.OpFork:
		if len(r.Into) == 0 {
			return client.Action{}, errors.New(`fork needs "into", the names of the new sessions`)
		}
		return client.Action{}, nil
	case wire.OpSnapshots:
		return client.Action{}, nil
	case opBuild:
		return client.Action{}, r.checkBuild()
	default:
		return client.Action{}, unknownOp(r.Op)
	}
}

// A Call carries out a request that is not one task. Its result holds any error.
type Call func(context.Context, client.Options) *client.Result

// Call returns what to do in place of the Action that Prepare gives, or nil if there is no need.
func (c Caller) Call(r *Request) Call {
	switch r.Op { //nolint:exhaustive // the default is right for any other
	case wire.OpFork:
		return func(ctx context.Context, o client.Options) *client.Result {
			result, _ := c.Client.Snapshots(o).Fork(ctx, r.save(), r.Into...)
			if result.Status == wire.StatusPending && result.Error == nil {
				result.Error = wire.Errorf(wire.CodeExpired, "the fork was interrupted before it made a session; its snapshot may still be taken")
			}
			return result
		}
	case wire.OpSnapshots:
		return func(ctx context.Context, o client.Options) *client.Result {
			all, err := c.Client.Snapshots(o).List(ctx)
			if err != nil {
				return Refusal(r, wire.AsError(err, wire.CodeFleetUnavailable))
			}
			return &client.Result{ID: r.ID, Session: r.Session, Status: wire.StatusCompleted, Snapshots: all}
		}
	case opBuild:
		return c.buildCall(r)
	default:
		return nil
	}
}
