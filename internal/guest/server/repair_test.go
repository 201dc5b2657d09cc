package server_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

const repairedCode = 42

// installer returns a function that runs argv as a repairable job, or else its repair, and returns the exit code.
func installer(t *testing.T, home string) func(timeout time.Duration, argv ...string) int {
	sup, err := supervisor()
	if err != nil {
		t.Fatal(err)
	}
	s := server.New(server.Options{Start: sup.Start, Workspace: home, Linger: time.Hour})
	c, err := client.Attach(t.Context(), connect(s), 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	repair := &stream.Repair{
		Home: home, Marker: "state/marker", Debris: []string{"lib/.*"}, Links: []string{"bin/.*"},
		Argv: []string{"sh", "-c", "exit 42"},
	}
	var seq uint64
	return func(timeout time.Duration, argv ...string) int {
		seq++
		program := stream.Program{Argv: argv, Env: []string{"PATH=/usr/bin:/bin"}, Repair: repair}
		exit, err := c.Run(t.Context(), client.Job{Seq: seq, Program: program, Timeout: timeout})
		if err != nil {
			t.Fatal(err)
		}
		return exit.Code
	}
}

func TestRepair_FollowsOnlyATryThatWasCutShort(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		argv     []string
		timeout  time.Duration
		repaired bool
	}{
		{[]string{"true"}, time.Minute, false},
		{[]string{"false"}, time.Minute, false},
		{[]string{"sh", "-c", "exit 254"}, time.Minute, false},
		{[]string{"no-such-installer"}, time.Minute, false},
		{[]string{"sh", "-c", "kill -9 $$"}, time.Minute, true},
		{[]string{"sleep", "600"}, time.Millisecond, true},
	} {
		install := installer(t, t.TempDir())
		install(c.timeout, c.argv...)
		if got := install(time.Minute, "true") == repairedCode; got != c.repaired {
			t.Errorf("repaired after %q = %t, want %t", c.argv, got, c.repaired)
		}
		if install(time.Minute, "true") == repairedCode {
			t.Errorf("the third try after %q was a repair", c.argv)
		}
	}
}

func TestRepair_RemovesOnlySymlinksAmongAUsersPrograms(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	in := func(name string) string { return filepath.Join(home, name) }
	if err := errors.Join(
		os.MkdirAll(in("state/marker"), 0o755), os.MkdirAll(in("lib/.aside/deep"), 0o755), os.MkdirAll(in("bin/.folder"), 0o755),
		os.WriteFile(in("bin/.script"), nil, 0o755), os.Symlink(".script", in("bin/.link")), os.Symlink("gone", in("bin/.dangling")),
	); err != nil {
		t.Fatal(err)
	}
	installer(t, home)(time.Minute, "true")
	for name, want := range map[string]bool{
		"bin/.script": true, "bin/.folder": true, "bin/.link": false, "bin/.dangling": false, "lib/.aside": false,
	} {
		if _, err := os.Lstat(in(name)); (err == nil) != want {
			t.Errorf("%s is there = %t, want %t", name, err == nil, want)
		}
	}
}
