package archive

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// mended gives each header its checksum, so that a mutated one is still read.
func mended(data []byte) []byte {
	data = bytes.Clone(data)
	for block := range slices.Chunk(data, 512) {
		if len(block) == 512 && string(block[257:262]) == "ustar" {
			copy(block[148:], "        ")
			sum := 0
			for _, b := range block {
				sum += int(b)
			}
			copy(block[148:], fmt.Sprintf("%06o\x00", sum))
		}
	}
	return data
}

// plainBytes counts what is in a folder's files, and allows nothing special.
func plainBytes(t *testing.T, root *os.Root, folder string) (size int64) {
	names, err := Children(root, folder)
	must(t, err)
	for _, name := range names {
		info, err := root.Lstat(path.Join(folder, name))
		must(t, err)
		switch kind := info.Mode() &^ fs.ModePerm; kind {
		case 0:
			size += info.Size()
		case fs.ModeDir:
			size += plainBytes(t, root, path.Join(folder, name))
		case fs.ModeSymlink:
		default:
			t.Errorf("%q is a %v", name, kind)
		}
	}
	return size
}

func FuzzUnpack(f *testing.F) {
	f.Add(tarOf(f, "d/ 555", "d/é 6755 content", "l -> d"))
	f.Add(tarOf(f, "l -> ../beside", "l 644 x"))
	f.Add(tarOf(f, "l -> ..", "l/beside hardlink f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		outer := tree(t, "beside 600 kept", "stage/ 700")
		stage, err := outer.OpenRoot("stage")
		must(t, err)
		defer stage.Close()
		limits := budget{bytes: 64, entries: 16, nameBytes: 1024}
		if _, err := unpack(bytes.NewReader(mended(data)), stage, limits, UnpackOptions{}); err != nil && wire.CodeOf(err) == "" {
			t.Errorf("the refusal %q has no code", err)
		}
		unlockTree(outer, "stage")
		if size := plainBytes(t, stage, "."); size > limits.bytes {
			t.Errorf("wrote %d bytes, want at most %d", size, limits.bytes)
		}
		must(t, RemoveAll(outer, "stage"))
		wantTree(t, outer, "beside 600 kept")
	})
}
