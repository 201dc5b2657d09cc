package e2b

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxEntries bounds a listing that goes into subfolders.
const maxEntries = 1 << 16

func (g *router) routeFiles() {
	unary(g, e2bapi.FilesystemService+"Stat", func(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
		return describePath(ctx, s, in.Path)
	})
	unary(g, e2bapi.FilesystemService+"ListDir", listFolder)
	unary(g, e2bapi.FilesystemService+"MakeDir", makeFolder)
	unary(g, e2bapi.FilesystemService+"Move", move)
	unary(g, e2bapi.FilesystemService+"Remove", remove)
}

// onFiles runs a file operation on any path that a command could open, as E2B's calls do. stdout may be nil.
func (s *sandbox) onFiles(ctx context.Context, action client.Action, stdout io.Writer) (*client.Result, error) {
	o := s.options()
	o.Anywhere, o.Stdout = true, stdout
	result, err := s.Run(ctx, action, o)
	if wire.CodeOf(err) == wire.CodeQuotaExceeded && result.Duration > 0 { // it ran, so the quota is the disk's
		return result, failure(http.StatusInsufficientStorage, "%v", err)
	}
	return result, cmp.Or(err, unfinished(result))
}

// unfinished is nil if a call's job ran to its end.
func unfinished(r *client.Result) error {
	switch {
	case r.Status == wire.StatusTimedOut:
		return failure(http.StatusGatewayTimeout, "the call outlasted the profile's timeout")
	case r.Status != wire.StatusCompleted:
		return failure(http.StatusInternalServerError, "the call was cut short, and may have been done in part")
	}
	return nil
}

const typeFolder = "FILE_TYPE_DIRECTORY"

// entryOf describes what is at p. The type of a symlink is that of what it leads to, if it leads anywhere.
func entryOf(p string, e wire.FileEntry) e2bapi.Entry {
	p = cmp.Or(e.Path, wire.AbsolutePath(p, "~")) // a guest below protocol 7 gives none
	mode, _ := strconv.ParseUint(e.Mode, 8, 9)
	kind := map[string]string{"folder": typeFolder, "symlink": "FILE_TYPE_SYMLINK"}[cmp.Or(e.FinalType, e.Type)]
	letter := map[string]string{"folder": "d", "symlink": "l"}[e.Type]
	return e2bapi.Entry{
		Name: path.Base(p), Path: p, Type: cmp.Or(kind, "FILE_TYPE_FILE"), Size: e.Size, ModifiedTime: e.Modified, SymlinkTarget: cmp.Or(e.FinalPath, e.Target),
		Mode: uint32(mode), Permissions: cmp.Or(letter, "-") + fs.FileMode(mode).String()[1:], Owner: e.Owner, Group: e.Group,
	}
}

func stat(ctx context.Context, s *sandbox, p string) (e2bapi.Entry, error) {
	p = cmp.Or(p, ".")
	result, err := s.onFiles(ctx, client.Stat(p), nil)
	switch {
	case err != nil:
		return e2bapi.Entry{}, err
	case len(result.Entries) != 1:
		return e2bapi.Entry{}, failure(http.StatusInternalServerError, "the sandbox gave %d entries for one path", len(result.Entries))
	}
	return entryOf(p, result.Entries[0]), nil
}

func describePath(ctx context.Context, s *sandbox, p string) (*e2bapi.FileReply, error) {
	entry, err := stat(ctx, s, p)
	return &e2bapi.FileReply{Entry: &entry}, err
}

func notFolder(p string) error { return failure(http.StatusBadRequest, "%.200q is not a folder", p) }

func listFolder(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	top, err := stat(ctx, s, in.Path)
	switch {
	case err != nil:
		return nil, err
	case top.Type != typeFolder:
		return nil, notFolder(in.Path)
	}
	out := &e2bapi.FileReply{}
	return out, listInto(ctx, s, out, top.Path, in.Depth)
}

// listInto adds what a folder holds, and after each subfolder what that holds. It follows no symlink on the way down.
func listInto(ctx context.Context, s *sandbox, out *e2bapi.FileReply, folder string, depth int) error {
	result, err := s.onFiles(ctx, client.List(folder), nil)
	if err != nil {
		return err
	}
	for _, child := range result.Entries {
		if len(out.Entries) == maxEntries {
			return failure(http.StatusBadRequest, "the listing would have over %d entries; ask for less", maxEntries)
		}
		entry := entryOf(path.Join(folder, child.Name), child)
		out.Entries = append(out.Entries, entry)
		if depth <= 1 || child.Type != "folder" {
			continue
		}
		if err := listInto(ctx, s, out, entry.Path, depth-1); ignoreMissing(err) != nil {
			return err
		}
	}
	return nil
}

func ignoreMissing(err error) error {
	if wire.CodeOf(err) == wire.CodeNotFound {
		return nil
	}
	return err
}

func makeFolder(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	switch there, err := stat(ctx, s, in.Path); {
	case ignoreMissing(err) != nil:
		return nil, err
	case there.Type == typeFolder:
		return nil, failure(http.StatusConflict, "the folder %.200q exists already", in.Path)
	}
	if _, err := s.onFiles(ctx, client.Mkdir(in.Path), nil); err != nil {
		return nil, err
	}
	return describePath(ctx, s, in.Path)
}

func move(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
	if _, err := s.onFiles(ctx, client.Move(in.Source, in.Destination), nil); err != nil {
		return nil, err
	}
	return describePath(ctx, s, in.Destination)
}

func remove(ctx context.Context, s *sandbox, in *e2bapi.FileRequest) (*e2bapi.Empty, error) {
	_, err := s.onFiles(ctx, client.Remove(in.Path), nil)
	return &e2bapi.Empty{}, ignoreMissing(err)
}
