package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// The tests of real images run the whole suite in an image, also without root. This has what root could do wrong.
func TestConformance_LocalWritableRoot(t *testing.T) {
	t.Parallel()
	if err := layer.FindIDs(t.Context()).Lacks(); err != nil && os.Geteuid() != 0 {
		t.Skip(err)
	}
	ref := testimage.NewRegistry(t).Push(t, "python:v1", testimage.Image{Layers: testimage.Python(t)})
	backend := providertest.ImageBackend(binDir, ref.Tagged, true)
	backend.Select = func(check string) bool {
		return strings.HasPrefix(check, "Root/") || strings.HasPrefix(check, "Isolation/") ||
			check == "Egress/AJobKeepsItsPortsAndNoMore" || check == "Egress/PlainHTTPIsTunnelled"
	}
	providertest.Run(t, backend)
}
