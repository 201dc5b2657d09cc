//go:build images

package images

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// sameWithoutAnImage are the slow checks of the queue, the worker's timers, and the carrying of many bytes.
var sameWithoutAnImage = []string{
	"Files/AVeryLargeFileGoesUpAndDown", "Files/AStoppedPutIsAllOrNone", "Output/AFloodHarmsNoOneElse",
	"Recovery/ARetryRunsOnce", "Recovery/NewJobsRunAfterARestore", "Lifecycle/AnUnusedSessionIsDestroyed",
	"Snapshots/ADamagedLayerGivesNoSandbox",
}

func conform(t *testing.T, writableRoot bool) {
	t.Parallel()
	ref := testimage.NewRegistry(t).Push(t, "python:v1", testimage.Image{Layers: testimage.Python(t)})
	backend := providertest.ImageBackend(bin, ref.Tagged, writableRoot)
	backend.Select = func(check string) bool { return !slices.Contains(sameWithoutAnImage, check) }
	providertest.Run(t, backend)
}

func TestConformance_ReadOnly(t *testing.T) { conform(t, false) }

func TestConformance_Writable(t *testing.T) { conform(t, true) }

func TestConformance_RootlessReadOnly(t *testing.T) {
	conformRootless(t, testids.OneID, "^TestConformance_ReadOnly$")
}

func TestConformance_RootlessWritable(t *testing.T) {
	conformRootless(t, testids.Subuid, "^TestConformance_Writable$")
}

func conformRootless(t *testing.T, mode testids.Mode, pattern string) {
	t.Parallel()
	dir := testids.Dir(t) // the checkout may be closed to other users
	for _, program := range []string{"worker", "guest", "submit", "yardctl"} {
		testids.Install(t, dir, filepath.Join(bin, program))
	}
	testids.Run(t, mode, pattern, "SANDYARD_TEST_BIN="+dir, "SANDYARD_TEST_IMAGES="+dir, "HOME="+dir, "CI="+os.Getenv("CI"))
}
