package providertest

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *suite) outsideTheWorkspace(t *testing.T) {
	box, up, down := s.session(t), t.TempDir(), t.TempDir()
	must(t, errors.Join(os.Mkdir(up+"/d", 0o755), os.WriteFile(up+"/d/f", []byte("new\n"), 0o644)))
	// Where sessions share a machine, they share these folders too.
	home, temp := "~/"+box.Name, "/tmp/"+box.Name

	box.OK(client.WriteFile(home+".rc", []byte("rc\n"), 0o644))
	box.OK(client.Put(up, home+"/a"))
	box.Want(fmt.Sprintf("ls -A; cat %s.rc; cd %[1]s/a; cat d/f; echo old | tee d/f > d/g", home), "rc\nnew\n")
	box.OK(client.Put(up, home+"/a"))
	box.Want("ls -A; cd "+home+"/a; ls -A; cat d/*", "d\nnew\nold\n")
	for _, action := range []client.Action{client.Remove("~"), client.Move("~", "taken"), client.Put(up, home+".rc"), client.WriteFile(home, nil, 0)} {
		wantRefusal(t, box.Do(action, client.Options{}), wire.CodeInvalidRequest)
	}
	box.OK(client.Remove(home + ".rc"))

	if s.can.Isolation == wire.IsolationNone {
		for _, action := range []client.Action{client.Remove(up), client.Move("~/../x", "x"), client.Move(home, temp), client.List("..")} {
			wantRefusal(t, box.Do(action, client.Options{}), wire.CodeInvalidRequest)
		}
		temp = home + ".moved"
	}
	box.OK(client.Move(home+"/a", temp))
	box.Want("echo t > "+temp+"/o.txt", "")
	if got := box.OK(client.ReadFile(temp + "/o.txt")); got != "t\n" {
		t.Errorf("read %q, want what the command wrote", got)
	}
	box.OK(client.Get(temp, down))
	if got, err := os.ReadFile(down + "/d/g"); string(got) != "old\n" {
		t.Errorf("the folder brought %q, %v; want its file", got, err)
	}
	box.OK(client.Remove(temp))
	box.Want(fmt.Sprintf("test ! -e %s && rmdir %s", temp, home), "")
}

// wantKeptOut requires that no file operation reaches a sharedFolder that commands can.
func (s *Session) wantKeptOut(share string) {
	s.t.Helper()
	local := s.t.TempDir()
	s.Want(fmt.Sprintf("echo x > f; ln -s '%s' link; ln -s '%[1]s' /tmp/link", share), "")
	actions := []client.Action{client.Remove(path.Dir(share)), client.Get(path.Dir(share), local), client.Put(local, path.Dir(share)), client.Remove(share)}
	for _, folder := range []string{share, "link", "/tmp/link", "/proc/self/root" + share, ".." + share} {
		actions = append(actions,
			client.ReadFile(folder+"/note"), client.List(folder), client.Stat(folder+"/note"), client.WriteFile(folder+"/note", nil, 0),
			client.Mkdir(folder+"/new"), client.Remove(folder+"/note"), client.Move(folder+"/note", "taken"), client.Move("f", folder+"/f"))
	}
	for _, action := range actions {
		wantRefusal(s.t, s.Do(action, client.Options{}), wire.CodeInvalidRequest)
	}
}

func (s *suite) oddFiles(t *testing.T) {
	box, down := s.session(t), t.TempDir()
	box.Want(`mkdir -p l/sub; cd l; mkfifo fifo; echo a > a; ln a sub/same; ln -s "$PWD/a" sub/link; ln -s "$PWD.beside" out
		dd if=a of=sparse bs=4096 seek=1024 2>/dev/null; cd ..; mkdir latin; echo e > "$(printf 'latin/caf\351')"`, "")

	r := box.Do(client.Get("l", down), client.Options{})
	wantNotice(t, r, wire.NoticeSpecialFilesSkipped)
	wantNotice(t, r, wire.NoticeSymlinksSkipped)
	if target, err := os.Readlink(down + "/sub/link"); target != "../a" {
		t.Errorf("the symlink leads to %q, %v; want ../a", target, err)
	}
	first, err := os.Stat(down + "/a")
	must(t, err)
	if second, err := os.Stat(down + "/sub/same"); err != nil || !os.SameFile(first, second) {
		t.Errorf("the hard link is another file, or missing: %v", err)
	}
	box.OK(client.Get("l/sparse", down+"/single"))
	for _, name := range []string{"sparse", "single"} {
		var status syscall.Stat_t
		content, err := os.ReadFile(down + "/" + name)
		must(t, errors.Join(err, syscall.Stat(down+"/"+name, &status)))
		if string(content) != strings.Repeat("\x00", 4<<20)+"a\n" || status.Blocks*512 > 1<<20 {
			t.Errorf("%s has %d bytes in %d blocks, want the same content, with its hole", name, len(content), status.Blocks)
		}
	}

	listed := box.Do(client.List("latin"), client.Options{}).Entries
	if !slices.EqualFunc(listed, []string{`caf\xe9`}, func(e wire.FileEntry, name string) bool { return e.Name == name }) {
		t.Fatalf("the listing is %+v, want the name with an escape", listed)
	}
	for _, name := range []string{listed[0].Name, "caf\xe9"} {
		if got := box.OK(client.ReadFile("latin/" + name)); got != "e\n" {
			t.Errorf("%q holds %q, want the file's text", name, got)
		}
	}
}

// changingFolder has a large file come first, so that time passes between the listing and the rest.
func (s *suite) changingFolder(t *testing.T) {
	box := s.session(t)
	box.Want(`mkdir c; cd c; echo kept > kept; echo whole > swapped; head -c 2000000 /dev/zero > ballast; n=0
		while [ ! -e ../stop ]; do
			mkdir d$((n+1)); echo text | tee f$((n+1)) d$((n+1))/f > rewritten
			echo whole > new; mv new swapped; rm -rf f$n d$n; n=$((n+1))
		done >/dev/null 2>&1 &`, "")
	defer box.OK(client.WriteFile("stop", nil, 0o644))
	for range 5 {
		down := t.TempDir()
		box.OK(client.Get("c", down))
		for name, want := range map[string]string{"kept": "kept\n", "swapped": "whole\n"} {
			if got, err := os.ReadFile(down + "/" + name); string(got) != want {
				t.Fatalf("%s holds %q, %v; want %q", name, got, err, want)
			}
		}
	}
}
