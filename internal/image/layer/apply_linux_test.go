package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
)

func (s *stack) refuses(l Layer, want error) {
	s.t.Helper()
	if _, err := s.apply(s.t.Context(), l); !errors.Is(err, want) {
		s.t.Errorf("Apply returned %v, want %v", err, want)
	}
}

// packed replaces a layer's blob with another form of the same tar.
func packed(l Layer, blob []byte) Layer {
	l.Blob, l.Digest = bytes.NewReader(blob), digest.FromBytes(blob)
	return l
}

func gzipped(t *testing.T, plain []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write(plain)
	must(t, errors.Join(err, w.Close()))
	return b.Bytes()
}

func zstded(t *testing.T, plain []byte) []byte {
	w, err := zstd.NewWriter(nil)
	must(t, err)
	return w.EncodeAll(plain, nil)
}

func TestApply_KeepsOwnersModesAndLinks(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	dated := file("dated", "")
	dated.ModTime, dated.Format = time.Unix(1_600_000_000, 123), tar.FormatPAX
	dir := s.add(
		folder("./"), file("/absolute", "a"), dated, folder("closed/").owned(70, 0o500), file("closed/secret", "s").owned(70, 0),
		file("far", "").owned(1<<20, 0o644), node(tar.TypeFifo, "fifo", ""), file("implied/file", "i").owned(1000, 0o644),
		file("last", "").owned(65535, 0o644), symlink("link", "/absolute"), file("sudo", "u").owned(0, 0o4755),
		hardLink("sudoedit", "sudo").owned(0, 0o4755), folder("tmp").owned(0, 0o1777),
	)
	s.expect(
		"absolute 644 0:0 a", "closed 500 70:70", "closed/secret 0 70:70 s", "dated 644 0:0", "far 644 65534:65534", "fifo 755 0:0",
		"implied 755 0:0", "implied/file 644 1000:1000 i", "last 644 65535:65535", "link 777 0:0 /absolute",
		"sudo 4755 0:0 u", "sudoedit 4755 0:0 u", "tmp 1777 0:0",
	)
	var stat unix.Stat_t
	must(t, unix.Stat(filepath.Join(dir, "sudo"), &stat))
	if uid, _ := s.ids.Host(s.ids.owner()); int(stat.Uid) != uid || uid == 0 || stat.Nlink != 2 {
		t.Errorf("root's file belongs to %d on the host and has %d names, want %d and 2", stat.Uid, stat.Nlink, uid)
	}
	info, err := os.Stat(filepath.Join(dir, "dated"))
	must(t, err)
	if !info.ModTime().Equal(dated.ModTime) {
		t.Errorf("the file's time is %v, want %v", info.ModTime(), dated.ModTime)
	}
}

func TestApply_ChangesTheLayersBeneath(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.add(
		symlink("bin", "/usr/bin"), file("emptied/old", ""), file("gone/file", ""), folder("home").owned(70, 0o700),
		file("linked", "l"), file("remade/old", ""), file("removed", ""), file("swapped/old", ""), folder("usr/bin"),
	)
	s.add(
		file("bin/tool", "t"), folder("emptied"), file("emptied/.wh..wh..opq", ""), file("emptied/new", ""), file(".wh.gone", ""),
		file("home/file", ""), hardLink("link", "linked"), file(".wh.remade", ""), file("remade/new", ""), file(".wh.removed", ""),
		file("swapped", "s"), file(".wh.never", ""),
	)
	s.add()
	s.expect(
		"bin 777 0:0 /usr/bin", "emptied 755 0:0", "emptied/new 644 0:0", "home 700 70:70", "home/file 644 0:0", "link 755 0:0 l", "linked 755 0:0 l",
		"remade 755 0:0", "remade/new 644 0:0", "swapped 644 0:0 s", "usr 755 0:0", "usr/bin 755 0:0", "usr/bin/tool 644 0:0 t",
	)
}

func TestApply_ReadsGzipAndZstd(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	const size = 1 << 20
	plain := tarOf(t, file("file", strings.Repeat("x", size)))
	skipped := []byte("\x50\x2a\x4d\x18\x01\x00\x00\x00x")
	for _, blob := range [][]byte{gzipped(t, plain), zstded(t, plain), append(skipped, zstded(t, plain)...)} {
		l := packed(s.next(plain), blob)
		usage, err := s.apply(t.Context(), l)
		must(t, err)
		content, err := os.ReadFile(filepath.Join(l.Dir, "file"))
		must(t, err)
		if len(content) != size || usage.Entries != 1 || usage.Bytes > 2*size || usage.Bytes <= 0 {
			t.Errorf("the file has %d bytes and the layer takes %+v, want one entry of %d", len(content), usage, size)
		}
	}
}

func TestApply_KeepsFileCapabilitiesWithinTheNamespace(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	bindService := "\x01\x00\x00\x02\x00\x04\x00\x00" + strings.Repeat("\x00", 12)
	for range 2 { // with no overlay, and through one
		dir := s.add(file("server", "").with("security.capability", bindService))
		// The longer form names the one root for whom it holds.
		size, err := unix.Getxattr(filepath.Join(dir, "server"), "security.capability", make([]byte, 64))
		if s.ids.Ranged() && size != 24 || !s.ids.Ranged() && !errors.Is(err, unix.ENODATA) {
			t.Errorf("the host sees capabilities of %d bytes (%v)", size, err)
		}
	}
}
