package layer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/user"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
)

func expectHost(t *testing.T, ids IDs, want map[int]int) {
	t.Helper()
	for inside, host := range want {
		if uid, gid := ids.Host(inside); uid != host || gid != host {
			t.Errorf("%d inside is %d:%d on the host, want %d", inside, uid, gid, host)
		}
	}
}

func expectLack(t *testing.T, ids IDs, words string) {
	t.Helper()
	if ids.Ranged() || ids.Lacks() == nil || !strings.Contains(ids.Lacks().Error(), words) {
		t.Errorf("Ranged is %v and Lacks is %v, want one id and a word on %s", ids.Ranged(), ids.Lacks(), words)
	}
}

func TestFindIDs_GivesAUserItsRangeOrSaysWhatItLacks(t *testing.T) {
	const first = testids.FirstSubuid
	switch testids.Current() {
	case testids.OneID:
		ids := FindIDs(t.Context())
		expectHost(t, ids, map[int]int{0: -1, 1000: testids.User, 1001: -1})
		expectLack(t, ids, "/etc/subuid")
	case testids.Subuid:
		ids := FindIDs(t.Context())
		must(t, ids.Lacks())
		expectHost(t, ids, map[int]int{0: first, 999: first + 999, 1000: testids.User, 1001: first + 1000, 65535: first + 65534, 65536: -1})

		dir := t.TempDir()
		t.Setenv("PATH", dir)
		expectLack(t, FindIDs(t.Context()), "install")
		// A copy is not set-user-ID.
		for _, name := range []string{"newuidmap", "newgidmap"} {
			program, err := os.ReadFile("/usr/bin/" + name)
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, name), program, 0o755))
		}
		single := FindIDs(t.Context())
		expectLack(t, single, "NoNewPrivileges")
		if single.Key() == ids.Key() {
			t.Errorf("one id and a range share the key %s", ids.Key())
		}
	default:
		t.Skip("TestRootless runs this")
	}
}

func TestRootsIDsDependOnItsOwnNamespace(t *testing.T) {
	t.Parallel()
	within := func(count int64) IDs { return rootIDs([]user.IDMap{{Count: count}}, []user.IDMap{{Count: count}}) }
	host, large, small := within(1<<32-1), within(3_000_000_000), within(65536)
	expectHost(t, host, map[int]int{0: 2_000_000_000, 1000: 2_000_001_000, 65536: -1})
	expectHost(t, small, map[int]int{0: -1, 1000: 65534})
	expectLack(t, small, "container")
	if host.Overlay(nil, "", "").InUserNamespace || !large.Overlay(nil, "", "").InUserNamespace || host.Key() == large.Key() {
		t.Errorf("the host's root (%s) and a container's (%s) must mark overlays differently", host.Key(), large.Key())
	}
}

func TestIDs_MeasureEmptyAndRemoveOtherUsersFiles(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	const size = 1 << 20
	kept := filepath.Join(s.dir, "kept")
	must(t, os.WriteFile(kept, nil, 0o600))
	entries := []entry{
		folder("sticky").owned(0, 0o1777), folder("sticky/closed").owned(70, 0), symlink("sticky/closed/up", s.dir),
		file("sticky/closed/file", strings.Repeat("x", size)).owned(71, 0),
	}
	first, second := s.add(entries...), s.add(entries...)
	if used, err := s.ids.DiskUsage(t.Context(), first, second); err != nil || used < 2*size || used > 3*size {
		t.Errorf("DiskUsage returned %d, %v, want about %d", used, err, 2*size)
	}
	must(t, s.ids.Empty(t.Context(), first))
	must(t, s.ids.Remove(t.Context(), second))
	must(t, os.Remove(first))
	if _, err := os.Lstat(second); err == nil {
		t.Error("the removed tree is still there")
	}
	must(t, os.Remove(kept))
}
