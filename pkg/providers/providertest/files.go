package providertest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var fileChecks = checks{
	"AnySizeGoesUpAndDown":         fileSizes(0, 20_000, 1<<20+1, 20_000_000),
	"AVeryLargeFileGoesUpAndDown":  fileSizes(200_000_000),
	"AFailedUploadLeavesNothing":   (*suite).failedUpload,
	"ModeIsKeptAndTheUserOwnsIt":   (*suite).ownerAndMode,
	"NoPathLeadsOutOfTheSandbox":   (*suite).pathsOutOfTheSandbox,
	"NoLinkLeadsOutOfALocalFolder": (*suite).linksOutOfALocalFolder,
	"TimesAreKeptInFull":           (*suite).fileTimes,
	"DeepFoldersCanBeRemoved":      (*suite).deepFolders,
	"AStoppedPutIsAllOrNone":       (*suite).stoppedPut,
	"TheHomeAndTmpAreInReach":      (*suite).outsideTheWorkspace,
	"OddFilesArriveOrAreNamed":     (*suite).oddFiles,
	"AChangingFolderArrives":       (*suite).changingFolder,
}

func fileSizes(sizes ...int64) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) { s.roundTrips(t, sizes) }
}

func (s *suite) roundTrips(t *testing.T, sizes []int64) {
	box, dir := s.session(t), t.TempDir()
	up, down := filepath.Join(dir, "up"), filepath.Join(dir, "down")
	for _, size := range sizes {
		file, err := os.Create(up)
		must(t, err)
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
		must(t, errors.Join(err, file.Close()))
		want := hashOf(t, up)

		box.OK(client.Put(up, "f"))
		box.Want("sha256sum < f", want+"  -\n")
		box.OK(client.Get("f", down))
		if got := hashOf(t, down); got != want {
			t.Errorf("%d bytes came back with the hash %s, want %s", size, got, want)
		}
	}
}

func hashOf(t *testing.T, path string) string {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	must(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// A fickleFile is all zeros when it is first read, for its hash. When it is read
// again, to be sent, its second half is ones, or fails with err.
type fickleFile struct {
	read int64
	err  error
}

const fickleSize = 8 << 20

func (f *fickleFile) ReadAt(p []byte, _ int64) (int, error) {
	if f.read += int64(len(p)); f.read <= fickleSize*3/2 {
		clear(p)
		return len(p), nil
	}
	if f.err != nil {
		return 0, f.err
	}
	return copy(p, bytes.Repeat([]byte{1}, len(p))), nil
}

func (s *suite) failedUpload(t *testing.T) {
	box := s.session(t)
	box.Want("echo old > kept", "")
	for remote, file := range map[string]*fickleFile{"new/file": {err: errors.New("the disk failed")}, "kept": {}} {
		if r := box.Do(client.WriteFrom(remote, io.NewSectionReader(file, 0, fickleSize), 0o644), client.Options{}); r.Error == nil {
			t.Errorf("put %s: got %s\nwant an error", remote, describe(r))
		}
		box.Want("ls -A; cat kept", "kept\nold\n")
	}
}

func (s *suite) ownerAndMode(t *testing.T) {
	box, script := s.session(t), filepath.Join(t.TempDir(), "go.sh")
	must(t, errors.Join(os.WriteFile(script, []byte("#!/bin/sh\necho ran\n"), 0o600), os.Chmod(script, 0o755)))
	box.OK(client.Put(script, "p/q/go.sh"))
	box.OK(client.WriteFile("p/q/go.sh", []byte("#!/bin/sh\necho ran\n"), 0))
	box.Want("p/q/go.sh && rm -r p && ls -A", "ran\n")
}

// wantUntouched requires that a sharedFolder is as it was made.
func wantUntouched(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	if note, _ := os.ReadFile(filepath.Join(dir, "note")); len(entries) != 1 || string(note) != "from the host\n" {
		t.Errorf("the host's folder now holds %v, and its note %q", entries, note)
	}
}

func (s *suite) pathsOutOfTheSandbox(t *testing.T) {
	box, host, local := s.session(t), sharedFolder(t), t.TempDir()
	box.Want(fmt.Sprintf("mkdir d; echo in > d/plain; ln -s '%s' out; ln -s '%[1]s/note' link; cp -P out link d", host), "")

	if r := box.Do(client.Get(host+"/note", t.TempDir()), client.Options{}); r.Status != wire.StatusRefused && box.OK(client.Command("cat link || true")) == "" {
		t.Errorf("got %s\nwant a refusal, since no command can read that", describe(r))
	}
	for _, remote := range []string{"link", "out/note"} {
		wantRefusal(t, box.Do(client.Get(remote, local), client.Options{}), wire.CodeInvalidRequest)
	}
	for _, action := range []client.Action{
		client.WriteFile("link", nil, 0o644), client.WriteFile("out/new", nil, 0o644),
		client.List("out"), client.Mkdir("out/new"), client.Remove("out/note"), client.Move("out/note", "taken"), client.Move("d/plain", "out/new"),
	} {
		wantRefusal(t, box.Do(action, client.Options{}), wire.CodeInvalidRequest)
	}

	wantNotice(t, box.Do(client.Get("d", local), client.Options{}), wire.NoticeSymlinksSkipped)
	if got, _ := fs.Glob(os.DirFS(local), "*"); len(got) != 1 || got[0] != "plain" {
		t.Errorf("the gets brought %q, want only plain", got)
	}
	wantUntouched(t, host)
}

func (s *suite) linksOutOfALocalFolder(t *testing.T) {
	box, host, local := s.session(t), sharedFolder(t), t.TempDir()
	must(t, errors.Join(os.Symlink(host, filepath.Join(local, "out")), os.Symlink(filepath.Join(host, "note"), filepath.Join(local, "link"))))

	box.OK(client.Put(local, "up"))
	box.Want("find up -type f", "")

	// Whether these replace the links or are refused, they must not pass through them.
	box.Want("mkdir -p a/out b; echo planted | tee a/out/note a/out/new > b/link", "")
	box.Do(client.Get("a", local), client.Options{})
	box.Do(client.Get("b", local), client.Options{})
	wantUntouched(t, host)
}

func (s *suite) fileTimes(t *testing.T) {
	box, up, down := s.session(t), t.TempDir(), t.TempDir()
	want := time.Unix(1_600_000_000, 123_456_789)
	must(t, errors.Join(os.Mkdir(up+"/d", 0o755), os.WriteFile(up+"/d/f", nil, 0o644), os.Mkdir(down+"/d", 0o755)))
	for _, name := range []string{"d/f", "d", "."} {
		must(t, os.Chtimes(filepath.Join(up, name), want, want))
	}
	box.OK(client.Mkdir("tree/d")) // a folder that is merged into gets its time too
	box.OK(client.Put(up, "tree"))
	box.OK(client.Get("tree", down))
	box.OK(client.Put(up+"/d/f", "single"))
	box.OK(client.Get("single", up+"/single"))
	for _, path := range []string{down, down + "/d/f", down + "/d", up + "/single"} {
		info, err := os.Stat(path)
		must(t, err)
		if !info.ModTime().Equal(want) {
			t.Errorf("%s was modified at %v, want %v", path, info.ModTime(), want)
		}
	}
}

// stoppedPut cuts a put short at half its usual time, and then ever closer to the moment at which it takes effect.
func (s *suite) stoppedPut(t *testing.T) {
	const files = 1000
	box, up := s.session(t), t.TempDir()
	fill := func(round int) {
		for i := range files {
			must(t, os.WriteFile(filepath.Join(up, strconv.Itoa(i)), fmt.Appendln(nil, round), 0o644))
		}
	}
	fill(0)
	box.OK(client.Put(up, "d"))
	early, late := time.Duration(0), box.Do(client.Put(up, "d"), client.Options{}).Duration
	for round, landed := 1, 0; round <= 4; round++ {
		fill(round)
		timeout := (early+late)/2 + time.Millisecond
		r := box.Do(client.Put(up, "d"), client.Options{Timeout: timeout})
		// Where the moves are slow, the backstop comes first and the next start finishes them.
		restarted := slices.ContainsFunc(r.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeSandboxRestarted })
		if r.Status == wire.StatusCompleted || restarted && box.OK(client.Command("cat d/0")) == fmt.Sprintln(round) {
			landed, late = round, timeout
		} else {
			early = timeout
		}
		box.Want("ls -A; cat d/* | sort -u", fmt.Sprintf("d\n%d\n", landed))
	}
}

// deepFolders goes past the longest path, and past the depth at which a recursion holds too many descriptors or frames.
func (s *suite) deepFolders(t *testing.T) {
	box := s.session(t)
	box.OK(python(`
import os
start = os.getcwd()
for top in "removed", "destroyed":
    os.chdir(start)
    for name in [top] + ["sixteen-bytes-in"] * 1100:
        os.mkdir(name)
        os.chdir(name)
`))
	box.OK(client.List("removed"))
	if r := box.Do(client.Get("removed", t.TempDir()), client.Options{}); r.Status != wire.StatusRefused {
		t.Errorf("got %s\nwant a refusal of the long paths", describe(r))
	}
	box.OK(client.Remove("removed"))
	box.Want("ls -A", "destroyed\n")
	box.OK(client.Destroy(client.DestroyOptions{}))
	box.Want("ls -A", "")
}
