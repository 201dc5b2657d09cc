package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestUndelegatedUnit_NamesOnlyAUnitOfOurOwn(t *testing.T) {
	dir, self := t.TempDir(), strconv.Itoa(os.Getpid())
	const systemctl = "#!/bin/sh\ncase $* in --system*bare.service | --user*mine.scope) echo Delegate=no ;; *) echo Delegate=yes ;; esac\n"
	if err := os.WriteFile(filepath.Join(dir, "systemctl"), []byte(systemctl), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for _, c := range []struct{ group, members, want string }{
		{"system.slice/bare.service", self, "bare.service"},
		{"system.slice/bare.service", self + "\n0", ""},
		{"system.slice/delegated.service", self, ""},
		{"user@1000.service/app.slice/mine.scope", "", "mine.scope"},
	} {
		group := filepath.Join(dir, c.group)
		if err := errors.Join(os.MkdirAll(group, 0o755), os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(c.members), 0o644)); err != nil {
			t.Fatal(err)
		}
		if got := undelegatedUnit(group); got != c.want {
			t.Errorf("%s with the processes %q gave %q, want %q", c.group, c.members, got, c.want)
		}
	}
}
