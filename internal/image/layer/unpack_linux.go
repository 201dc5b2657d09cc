package layer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/opencontainers/go-digest"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

const bufferBytes = 256 << 10

// Unpack applies a snapshot's plain tar in a confined child, for a privileged process with a range of ids. With names, only those
// folders at the top count. The target is just its Upper if it has no Lower. After an error it holds part of the layer.
func (ids IDs) Unpack(ctx context.Context, tar io.Reader, target overlay.Spec, names ...string) error {
	u := unpacking{Target: target, Names: names, Mounted: true, Ranged: true, FromSnapshot: true}
	fd, err := u.mount()
	if err != nil {
		return err
	}
	tree := os.NewFile(uintptr(fd), target.Upper)
	defer tree.Close()
	var unread error
	_, err = ids.run(ctx, task{Do: doUnpack, Unpack: u, tree: tree, feed: func(stdin io.Writer) {
		if _, err := io.Copy(stdin, tar); !errors.Is(err, syscall.EPIPE) { // the child stops at the end marker
			unread = err
		}
	}})
	return cmp.Or(unread, err)
}

// An unpacking is the child's part of Apply or Unpack.
type unpacking struct {
	Target overlay.Spec
	Names  []string
	// Mounted says that the worker has mounted Target, as treeFD.
	Mounted      bool
	Ranged       bool
	FromSnapshot bool
	NoFIFOs      bool
	// DiffID is empty for a plain tar that the caller checks.
	DiffID digest.Digest
	Limits Limits
}

func (u unpacking) run(blob *bufio.Reader) error {
	if err := u.confine(); err != nil {
		return fmt.Errorf("confine the process that unpacks a layer: %w", err)
	}
	tree := changes.Tree{
		Folders: foldersIn(targetDir, u.Names), Owners: changes.Owners{AgentOnly: !u.Ranged}, Limits: u.Limits, NoFIFOs: u.NoFIFOs,
		NoSetID: !u.Ranged && !u.FromSnapshot, // an image's would lend the worker's own user
	}
	if u.DiffID == "" {
		return changes.Unpack(context.Background(), blob, tree)
	}
	return changes.UnpackBlob(context.Background(), blob, u.DiffID, tree)
}

// foldersIn returns the folders of those names, or with none the whole of dir.
func foldersIn(dir string, names []string) (folders []changes.Folder) {
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		folders = append(folders, changes.Folder{Name: name, Path: filepath.Join(dir, name)})
	}
	return folders
}
