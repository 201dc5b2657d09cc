package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

func TestUnpack_HasOnlyTheSandboxsRights(t *testing.T) {
	t.Parallel()
	if own := FindIDs(t.Context()); !own.hostRoot {
		t.Skip("it is for the host's root")
	}
	const first = 1_000_000
	top := t.TempDir()
	work := filepath.Join(top, "work")
	if err := errors.Join(os.Chmod(top, 0o755), os.Mkdir(work, 0o755), os.Chown(work, first, first), os.Mkdir(filepath.Join(work, "hosts"), 0o755)); err != nil {
		t.Fatal(err)
	}
	unpack := func(name string) error {
		var data bytes.Buffer
		w := tar.NewWriter(&data)
		return errors.Join(w.WriteHeader(&tar.Header{Name: name, Uid: 7}), w.Close(), RangeFrom(first).Unpack(t.Context(), &data, overlay.Spec{Upper: top}, "work"))
	}
	var status syscall.Stat_t
	if err := errors.Join(unpack("work/f"), syscall.Stat(filepath.Join(work, "f"), &status)); err != nil || status.Uid != first+7 {
		t.Errorf("the file belongs to %d (%v), want %d", status.Uid, err, first+7)
	}
	if err := unpack("work/hosts/f"); !errors.Is(err, ErrInvalid) {
		t.Errorf("writing to a folder of the host's root gives %v, want %v", err, ErrInvalid)
	}
}
