package layer

import (
	"bufio"
	"context"
	"fmt"

	"github.com/opencontainers/go-digest"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

const bufferBytes = 256 << 10

// An unpacking is the child's part of Apply.
type unpacking struct {
	Target overlay.Spec
	// Mounted says that the worker has mounted Target, as treeFD.
	Mounted      bool
	Ranged       bool
	FromSnapshot bool
	DiffID       digest.Digest
	Limits       Limits
}

func (u unpacking) run(blob *bufio.Reader) error {
	if err := u.confine(); err != nil {
		return fmt.Errorf("confine the process that unpacks a layer: %w", err)
	}
	tree := changes.Tree{
		Folders: []changes.Folder{{Path: targetDir}}, Owners: changes.Owners{AgentOnly: !u.Ranged}, Limits: u.Limits,
		NoSetID: !u.Ranged && !u.FromSnapshot, // an image's would lend the worker's own user
	}
	return changes.UnpackBlob(context.Background(), blob, u.DiffID, tree)
}
