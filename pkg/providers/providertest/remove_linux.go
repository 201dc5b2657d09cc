package providertest

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/image/layer"
)

// removeTree also removes read-only folders, and the files of an image's users.
func removeTree(path string) error {
	if archive.RemovePath(path) == nil {
		return nil
	}
	ctx := context.Background()
	return layer.FindIDs(ctx).Remove(ctx, path)
}
