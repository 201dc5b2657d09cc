// Package testimage builds small OCI images, and serves them from a registry on loopback.
//
//	registry := testimage.NewRegistry(t)
//	ref := registry.Push(t, "tasks/one:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}})
//	// submit run --image ref.Tagged
package testimage

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// A Layer is a tar archive, not compressed.
type Layer []byte

// A File is one entry of a layer.
type File struct {
	// Name ends in a slash for a folder.
	Name, Body string
	// Link is the target of a symbolic link, or of a hard one if Type says so.
	Link string
	// Mode is by default 0644, or 0755 for a folder.
	Mode     int64
	UID, GID int
	// Type is a tar type flag, for what Name and Link do not tell.
	Type byte
}

// Files returns a layer of exactly these entries.
func Files(t testing.TB, files ...File) Layer {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, file := range files {
		kind, mode := byte(tar.TypeReg), int64(0o644)
		if strings.HasSuffix(file.Name, "/") {
			kind, mode = tar.TypeDir, 0o755
		} else if file.Link != "" {
			kind = tar.TypeSymlink
		}
		check(t, archive.WriteHeader(&tar.Header{
			Name: file.Name, Typeflag: cmp.Or(file.Type, kind), Linkname: file.Link, Size: int64(len(file.Body)),
			Mode: cmp.Or(file.Mode, mode), Uid: file.UID, Gid: file.GID, ModTime: time.Unix(1e9, 0),
		}))
		_, err := archive.Write([]byte(file.Body))
		check(t, err)
	}
	check(t, archive.Close())
	return layer.Bytes()
}

// Shell returns a root with the host's sh, bash, common tools and more programs. Its users are root, app (1234) and nobody.
func Shell(t testing.TB, more ...string) Layer {
	t.Helper()
	common := strings.Fields("sh bash cat chmod chown cp dd echo env false grep head id ln ls mkdir mv pwd rm sleep stat touch tr true wc")
	return Files(t, append(programs(t, append(common, more...)),
		File{Name: "etc/"},
		File{Name: "etc/passwd", Body: "root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"},
		File{Name: "etc/group", Body: "root:x:0:\napp:x:1234:\nnogroup:x:65534:\n"},
		File{Name: "root/", Mode: 0o700},
		File{Name: "home/"},
		File{Name: "home/app/", UID: 1234, GID: 1234},
		File{Name: "tmp/", Mode: 0o1777},
	)...)
}

// Programs returns a layer with only these of the host's programs, in /usr/bin and /bin, and their libraries.
func Programs(t testing.TB, names ...string) Layer {
	t.Helper()
	return Files(t, programs(t, names)...)
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

func programs(t testing.TB, names []string) []File {
	t.Helper()
	files := []File{{Name: "usr/"}, {Name: "usr/bin/"}, {Name: "bin", Link: "usr/bin"}}
	var paths []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		path, err := exec.LookPath(name)
		check(t, err)
		paths = append(paths, path)
		files = append(files, hostFile(t, "usr/bin/"+filepath.Base(name), path))
	}
	return append(files, librariesOf(t, paths)...)
}

func librariesOf(t testing.TB, paths []string) (files []File) {
	t.Helper()
	var libraries []string
	listed, _ := exec.Command("ldd", paths...).Output() // it fails for a static program, which needs nothing
	for _, match := range libraryPath.FindAllSubmatch(listed, -1) {
		libraries = append(libraries, string(match[1]))
	}
	slices.Sort(libraries)
	for _, path := range slices.Compact(libraries) {
		files = append(files, hostFile(t, path[1:], path))
	}
	return files
}

// Tree returns a layer with the regular files in these of the host's folders, at the same paths.
func Tree(t testing.TB, folders ...string) Layer {
	t.Helper()
	var files []File
	for _, folder := range folders {
		check(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				files = append(files, hostFile(t, path[1:], path))
			}
			return err
		}))
	}
	return Files(t, files...)
}

func hostFile(t testing.TB, name, path string) File {
	t.Helper()
	body, err := os.ReadFile(path)
	check(t, err)
	return File{Name: name, Body: string(body), Mode: 0o755}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
