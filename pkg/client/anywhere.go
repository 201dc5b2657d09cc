package client

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// leavesWorkspace reports whether a path needs wire.ExecutionRequest.Anywhere. No other gets it, so that older workers serve the rest.
func leavesWorkspace(p string) bool {
	_, inside := wire.WorkspacePath(p)
	return !inside || wire.InHome(p)
}

// settlePaths gives a file operation the paths and the reach that it is sent with.
func settlePaths(r *wire.ExecutionRequest) {
	if !r.Op.IsFile() {
		return
	}
	r.Anywhere = r.Anywhere || leavesWorkspace(r.Path) || leavesWorkspace(r.To)
	if r.Op != wire.OpPut && r.Op != wire.OpMkdir { // an escape can only name a file that exists
		r.Path = wire.EscapeName(r.Path)
	}
}

// pathForLocal returns where a Put takes its source. A file keeps its name if the request's path can only be a folder.
func pathForLocal(r *wire.ExecutionRequest, local string) string {
	inside, _ := wire.WorkspacePath(r.Path)
	switch info, err := os.Stat(local); {
	case err != nil, info.IsDir():
	case r.Anywhere && (r.Path == "~" || strings.HasSuffix(r.Path, "/")):
		return strings.TrimSuffix(r.Path, "/") + "/" + filepath.Base(local) // cleaning could make or lose a leading ~
	case r.Path != "" && inside == ".", strings.HasSuffix(r.Path, "/"):
		return path.Join(r.Path, filepath.Base(local))
	}
	return r.Path
}

// checkOwnFiles keeps a file operation off the files of a machine that jobs run on with no isolation. That is often
// the caller's own, whose shell has turned ~ into the path of the real home.
func checkOwnFiles(r *wire.ExecutionRequest, adverts []*wire.Advert) *wire.Error {
	onTheHost := func(a *wire.Advert) bool {
		profile := a.Profile(r.Profile)
		return profile != nil && profile.Capabilities.Isolation == wire.IsolationNone
	}
	if !r.Anywhere || !slices.ContainsFunc(adverts, onTheHost) {
		return nil
	}
	for _, p := range []string{r.Path, r.To} {
		inHome := wire.InHome(p) && filepath.IsLocal("./"+p[1:])
		if leavesWorkspace(p) && !inHome {
			return wire.Errorf(wire.CodeInvalidRequest,
				"the path %.200q is outside %s and ~, and the profile %q has no isolation, so it is the host's own; use a command", p, wire.Workspace, r.Profile)
		}
	}
	return nil
}
