package client

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/archive"
)

func TestOffer_TakesNoFolderAsHeld(t *testing.T) {
	t.Parallel()
	o := offer{folder: t.TempDir(), answer: make(chan []byte, 1)}
	if err := os.Mkdir(filepath.Join(o.folder, ".git"), 0o755); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(filepath.Join(o.folder, ".git"))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := o.Write(archive.Index{{Name: ".git", Mode: fs.ModeDir, Modified: info.ModTime().UnixNano()}}.Encode()); err != nil {
		t.Fatal(err)
	}
	if sent, err := o.complete(nil, false); len(sent) > 0 || err != nil {
		t.Errorf("sent is %v, with error %v, want nothing", sent, err)
	}
}
