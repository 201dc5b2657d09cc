package layer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

// A Source is some of a sandbox's files.
type Source struct {
	// Dir has the files, or is the upper folder of an overlay that has them.
	Dir string
	// Names are the folders in Dir that count. With none, all of Dir does.
	Names []string
	// Upper says that Dir lies over Lowers, which may be none.
	Upper  bool
	Lowers []string
	// Skip has the paths to leave out.
	Skip []string
}

// A packing is the work of Pack or Scan, which a child may have to do.
type packing struct {
	Tree     changes.Tree
	Last     changes.Index
	ScanOnly bool
}

func (p packing) run(ctx context.Context, w io.Writer) (packed changes.Packed, err error) {
	if p.ScanOnly {
		packed.Index, err = changes.Scan(ctx, p.Tree)
		return packed, err
	}
	return changes.Pack(ctx, w, p.Tree, p.Last)
}

// Pack is changes.Pack for files that belong to any of the ids.
func (ids IDs) Pack(ctx context.Context, to *os.File, from Source, last changes.Index) (changes.Packed, error) {
	packed, err := ids.pack(ctx, to, packing{Tree: ids.tree(from, ""), Last: last})
	if !errors.Is(err, changes.ErrNeedsMerged) {
		return packed, err
	}
	return ids.throughOverlay(from, func(merged string) (changes.Packed, error) {
		return ids.pack(ctx, to, packing{Tree: ids.tree(from, merged), Last: last})
	})
}

// PackMerged packs all that an overlay shows, for a privileged worker. The index is one for Pack.
func (ids IDs) PackMerged(ctx context.Context, to *os.File, from Source) (changes.Packed, error) {
	return ids.throughOverlay(from, func(merged string) (changes.Packed, error) {
		all, err := changes.Pack(ctx, to, ids.tree(Source{Dir: merged, Names: from.Names, Skip: from.Skip}, ""), nil)
		if err != nil {
			return all, err
		}
		upper, err := changes.Pack(ctx, io.Discard, ids.tree(from, merged), nil)
		return changes.Packed{Index: upper.Index, Entries: all.Entries}, err
	})
}

// Scan is changes.Scan for files that belong to any of the ids.
func (ids IDs) Scan(ctx context.Context, from Source) (changes.Index, error) {
	packed, err := ids.pack(ctx, nil, packing{Tree: ids.tree(from, ""), ScanOnly: true})
	return packed.Index, err
}

// pack leaves the work to a child if some of the files may be closed to the worker.
func (ids IDs) pack(ctx context.Context, to *os.File, p packing) (changes.Packed, error) {
	if !ids.needsHelpers() {
		return p.run(ctx, to)
	}
	p.Tree.Owners = changes.Owners{} // it sees the sandbox's own numbers
	r, err := ids.run(ctx, task{Do: doPack, Pack: p, tree: to})
	return r.Packed, err
}

// throughOverlay gives use the path of a read-only view of an upper folder over its lower ones.
func (ids IDs) throughOverlay(from Source, use func(merged string) (changes.Packed, error)) (changes.Packed, error) {
	lowers := append(slices.Clone(from.Lowers), from.Dir)
	if len(lowers) == 1 {
		return use(from.Dir)
	}
	fd, err := overlay.Mount(ids.Overlay(lowers, "", ""))
	if err != nil {
		return changes.Packed{}, err
	}
	defer func() { _ = unix.Close(fd) }()
	return use(fmt.Sprintf("/proc/self/fd/%d", fd))
}

// tree takes the path of the merged view, or "".
func (ids IDs) tree(from Source, merged string) changes.Tree {
	tree := changes.Tree{Skip: from.Skip, Owners: changes.Owners{AgentOnly: true}}
	if ids.Ranged() {
		tree.Owners = changes.Owners{UIDs: idMap(ids.uids, os.Geteuid()), GIDs: idMap(ids.gids, os.Getegid())}
	}
	for _, folder := range foldersIn(from.Dir, from.Names) {
		if from.Upper {
			folder.Upper = changes.UserMarks
		}
		if from.Upper && ids.hostRoot {
			folder.Upper = changes.TrustedMarks
		}
		if merged != "" {
			folder.Merged = filepath.Join(merged, folder.Name)
		}
		tree.Folders = append(tree.Folders, folder)
	}
	return tree
}

// idMap gives the agent what is still the worker's own, such as a folder of the volume that no sandbox has mounted.
func idMap(ranges []syscall.SysProcIDMap, own int) (m changes.IDMap) {
	for _, r := range ranges {
		m = append(m, changes.IDRange{Layer: r.ContainerID, Disk: r.HostID, Size: r.Size})
	}
	return append(m, changes.IDRange{Layer: agentID, Disk: own, Size: 1})
}
