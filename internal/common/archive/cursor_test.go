package archive

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestDepth_IsLimitedInBothDirections(t *testing.T) {
	t.Parallel()
	// Each level has a file after its folder, and a folder whose name starts like that one's.
	var entries []string
	for depth := range maxDepth - 1 {
		above := strings.Repeat("d/", depth)
		entries = append(entries, above+"dd/f 644 beside", above+"d/z 644 after")
	}
	source, copied := tree(t), tree(t)
	must(t, errOf(Unpack(bytes.NewReader(tarOf(t, entries...)), source, 1<<20, UnpackOptions{})))
	var packed, again bytes.Buffer
	must(t, errOf(Pack(&packed, source, PackOptions{})))
	must(t, errOf(Unpack(bytes.NewReader(packed.Bytes()), copied, 1<<20, UnpackOptions{})))
	must(t, errOf(Pack(&again, copied, PackOptions{})))
	deepest := strings.Repeat("d/", maxDepth-1)
	if got, err := copied.ReadFile(deepest + "z"); string(got) != "after" || !bytes.Equal(packed.Bytes(), again.Bytes()) {
		t.Errorf("the copy differs; its deepest file has %q (%.200v)", got, err)
	}
	if size, err := Size(source, nil); size != int64(len("beside"+"after")*(maxDepth-1)) || err != nil {
		t.Errorf("Size = %d, %.200v", size, err)
	}

	must(t, source.MkdirAll(deepest+"d/d", 0o755))
	_, sizeErr := Size(source, nil)
	for name, err := range map[string]error{
		"Size": sizeErr, "Pack": errOf(Pack(io.Discard, source, PackOptions{})),
		"Unpack": errOf(Unpack(bytes.NewReader(tarOf(t, deepest+"d/f 644 x")), tree(t), 1<<20, UnpackOptions{})),
	} {
		if wire.CodeOf(err) != wire.CodeTooLarge || !strings.Contains(err.Error(), "256 levels") {
			t.Errorf("%s error = %.200v, want too_large for the depth", name, err)
		}
	}
}

// Not parallel, since it counts the allocations of the whole process. Each folder that is opened makes some.
func TestMerge_CostsTheSameForEachEntryAtAnyDepth(t *testing.T) {
	costAt := func(depth int) float64 {
		root := tree(t)
		var entries []string
		for _, top := range []string{"staged", "there"} {
			for level := range depth {
				entries = append(entries, top+"/"+strings.Repeat("d/", level)+"f 644 "+top)
			}
		}
		must(t, errOf(Unpack(bytes.NewReader(tarOf(t, entries...)), root, 1<<20, UnpackOptions{})))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		must(t, Merge(root, "staged", "there"))
		runtime.ReadMemStats(&after)
		if got, err := root.ReadFile("there/" + strings.Repeat("d/", depth-1) + "f"); string(got) != "staged" {
			t.Errorf("the deepest file has %q (%.200v)", got, err)
		}
		return float64(after.Mallocs-before.Mallocs) / float64(depth)
	}
	if shallow, deep := costAt(32), costAt(maxDepth-1); deep > 2*shallow {
		t.Errorf("a level costs %.0f allocations in a deep folder, and %.0f in a shallow one", deep, shallow)
	}
}
