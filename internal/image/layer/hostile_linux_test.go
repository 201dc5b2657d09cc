package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
)

func TestApply_ChangesNothingOutside(t *testing.T) {
	t.Parallel()
	const up = "../../../../../../../../../.."
	// The folder is open to all, so that only confinement protects it.
	outside, err := os.MkdirTemp("", "outside-")
	must(t, err)
	victim := filepath.Join(outside, "victim")
	must(t, errors.Join(os.WriteFile(victim, []byte("safe"), 0o600), os.Chmod(victim, 0o666), os.Chmod(outside, 0o777)))
	before, err := describe(outside)
	must(t, err)
	t.Cleanup(func() {
		if after, err := describe(outside); err != nil || after != before {
			t.Errorf("the folder outside holds %q (%v), want %q", after, err, before)
		}
		must(t, os.RemoveAll(outside))
	})

	// An absolute path means one in the image, so such a layer is valid.
	for name, c := range map[string]struct {
		first, then entry
		want        error
	}{
		"path":                   {folder("a"), file(up+victim, "x"), ErrInvalid},
		"absolute path":          {folder("a"), file(victim, "x"), nil},
		"whiteout":               {folder("a"), file(up+outside+"/.wh.victim", ""), ErrInvalid},
		"whiteout of the parent": {folder("a"), file(".wh...", ""), ErrInvalid},
		"whiteout of no name":    {folder("a"), file("a/.wh.", ""), ErrInvalid},
		"hard link":              {folder("a"), hardLink("b", up+victim), ErrInvalid},
		"absolute hard link":     {folder("a"), hardLink("b", victim), ErrInvalid},
		"hard link by a link":    {symlink("a", outside), hardLink("b", "a/victim"), ErrInvalid},
		"hard link to a link":    {symlink("a", victim), hardLink("b", "a"), nil},
		"file by a link":         {symlink("a", up+outside), file("a/victim", "x"), ErrInvalid},
		"file by an absolute":    {symlink("a", outside), file("a/victim", "x"), nil},
		"file over a link":       {symlink("a", victim), file("a", "x"), nil},
		"whiteout by a link":     {symlink("a", outside), file("a/.wh.victim", ""), nil},
		"opaque by a link":       {symlink("a", outside), file("a/.wh..wh..opq", ""), nil},
		"loop":                   {symlink("a", "a"), file("a/b", ""), ErrInvalid},
		"file in a fifo":         {node(tar.TypeFifo, "a", ""), file("a/b/c", ""), ErrInvalid},
		"whiteout in a fifo":     {node(tar.TypeFifo, "a", ""), file("a/.wh.b", ""), ErrInvalid},
		"long name":              {folder("a"), file(strings.Repeat("a/", 8192)+"b", ""), ErrInvalid},
		"unknown type":           {folder("a"), node('Z', "b", ""), ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			s.refuses(s.next(tarOf(t, c.first, c.then)), c.want)
			s.add(c.first)
			s.refuses(s.next(tarOf(t, c.then)), c.want)
		})
	}
}

func TestApply_SkipsDevices(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	null, disk := node(tar.TypeChar, "null", ""), node(tar.TypeBlock, "disk", "")
	null.Devmajor, null.Devminor, disk.Devmajor = 1, 3, 8
	s.add(null, disk, hardLink("alias", "null"), file("kept", "k"))
	s.add(null, node(tar.TypeChar, "kept", "")) // the device 0:0 is an overlay's whiteout
	s.expect("kept 644 0:0 k")
}

func TestApply_DropsForgedOverlayAttributes(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	for _, space := range []string{"user", "trusted"} {
		prefix := space + ".overlay."
		dir := s.add(
			file(space+"/lower", "l"), folder("opaque").with(prefix+"opaque", "y"), file("opaque/"+space, ""),
			folder("moved").with(prefix+"redirect", "/user"), file("copy", "c").with(prefix+"metacopy", "\x00"),
		)
		for _, name := range []string{"opaque", "moved", "copy"} {
			list := make([]byte, 1024)
			n, err := unix.Listxattr(filepath.Join(dir, name), list)
			must(t, err)
			for _, forged := range []string{"overlay.redirect", "overlay.metacopy", "overlay.overlay."} {
				if bytes.Contains(list[:n], []byte(forged)) {
					t.Errorf("%s has the attributes %q", name, list[:n])
				}
			}
		}
	}
	s.expect(
		"copy 644 0:0 c", "moved 755 0:0", "opaque 755 0:0", "opaque/trusted 644 0:0", "opaque/user 644 0:0",
		"trusted 755 0:0", "trusted/lower 644 0:0 l", "user 755 0:0", "user/lower 644 0:0 l",
	)
}

func TestApply_ChecksBothDigests(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	plain, other := tarOf(t, file("a", "1"), file("b", "2")), digest.FromString("other")
	blob := gzipped(t, plain)
	damaged := slices.Clone(blob)
	damaged[len(blob)/2] ^= 0xff
	for _, c := range []struct {
		blob           []byte
		digest, diffID digest.Digest
		want           error
	}{
		{blob, other, digest.FromBytes(plain), ErrDigest},
		{blob, digest.FromBytes(blob), other, ErrDigest},
		{damaged, digest.FromBytes(blob), digest.FromBytes(plain), ErrDigest},
		{plain[:1024], digest.FromBytes(plain), digest.FromBytes(plain), ErrDigest},
		{append(slices.Clone(plain), 'x'), digest.FromBytes(append(slices.Clone(plain), 'x')), digest.FromBytes(plain), ErrDigest},
		{damaged, digest.FromBytes(damaged), digest.FromBytes(plain), ErrInvalid},
		{[]byte("other"), other, other, ErrInvalid},
		{blob, "", digest.FromBytes(plain), ErrInvalid},
		{blob, digest.FromBytes(blob), "md5:0", ErrInvalid},
	} {
		l := s.next(nil)
		l.Blob, l.Digest, l.DiffID = bytes.NewReader(c.blob), c.digest, c.diffID
		s.refuses(l, c.want)
	}
}

// endless repeats some bytes for ever.
type endless struct {
	unit []byte
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.unit[e.at:])
	e.at = (e.at + n) % len(e.unit)
	return n, nil
}

func TestApply_StopsBombs(t *testing.T) {
	t.Parallel()
	limits := Limits{Bytes: 4 << 20, Entries: 100}
	zeros := make([]byte, 1<<20)
	header := func(h tar.Header) []byte {
		var b bytes.Buffer
		w := tar.NewWriter(&b)
		must(t, w.WriteHeader(&h))
		_ = w.Flush() // it fails only for want of the content
		return b.Bytes()
	}
	for name, c := range map[string]struct{ start, repeated []byte }{
		"huge file":       {gzipped(t, header(tar.Header{Name: "a", Size: 1 << 50})), gzipped(t, zeros)},
		"files in zstd":   {nil, zstded(t, append(header(tar.Header{Name: "a", Size: 1 << 20}), zeros...))},
		"entries":         {nil, gzipped(t, header(folder("a").Header))},
		"global headers":  {nil, gzipped(t, header(tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"a": "b"}}))},
		"after the end":   {gzipped(t, tarOf(t)), gzipped(t, zeros)},
		"nothing in gzip": {nil, gzipped(t, nil)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			l := s.next(nil)
			l.Blob, l.Limits = io.MultiReader(bytes.NewReader(c.start), &endless{unit: c.repeated}), limits
			s.refuses(l, ErrTooLarge)
		})
	}
	t.Run("zstd window", func(t *testing.T) {
		t.Parallel()
		s := newStack(t)
		// These frames hold nothing, and ask for 128 and 256 MiB.
		s.refuses(packed(s.next(nil), []byte("\x28\xb5\x2f\xfd\x00\x88\x01\x00\x00")), nil)
		s.refuses(packed(s.next(nil), []byte("\x28\xb5\x2f\xfd\x00\x90\x01\x00\x00")), ErrInvalid)
	})
}

func TestApply_CountsWhatASmallArchiveTakesOnDisk(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	limited := func(limits Limits, entries ...entry) Layer {
		l := s.next(tarOf(t, entries...))
		l.Limits = limits
		return l
	}
	s.refuses(limited(Limits{Entries: 3}, file("a/b/c", "")), nil)
	s.refuses(limited(Limits{Entries: 3}, file("d/e/f/g", "")), ErrTooLarge)

	// Each link to a name of the lower file makes a copy of it.
	names, links := []entry{file("large", strings.Repeat("x", 1<<20))}, []entry{}
	for i := range 4 {
		names = append(names, hardLink(fmt.Sprint("name", i), "large"))
		links = append(links, hardLink(fmt.Sprint("link", i), fmt.Sprint("name", i)))
	}
	s.add(names...)
	s.refuses(limited(Limits{Bytes: 2 << 20}, links...), ErrTooLarge)
}
