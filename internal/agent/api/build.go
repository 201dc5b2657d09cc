package api

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/pkg/build"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// opBuild is not on the wire: a build is many requests.
const opBuild wire.Op = "build"

func (r *Request) checkBuild() error {
	switch {
	case r.Local == "" || r.Name == "":
		return errors.New(`build needs "local", the folder of its context, and "name"`)
	case r.ID != "" || r.Detach || r.RetrySafe || r.StartWithin != 0:
		return errors.New(`a build is many requests, so it takes no "id", "detach", "retry_safe" or "start_within"`)
	}
	return nil
}

func (c Caller) buildCall(r *Request) Call {
	return func(ctx context.Context, o client.Options) *client.Result {
		return build.Result(build.Folder(ctx, c.Client, r.Local, r.File, build.Options{
			Name: r.Name, Args: r.BuildArgs, Target: r.Target, NoCache: r.NoCache,
			Profile: o.Profile, User: o.User, Groups: o.Groups, Timeout: o.Timeout,
		}))
	}
}
