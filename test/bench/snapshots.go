package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const manyForks, forkCallers = 100, 4

// makeTree is Python that writes files of 10 KB, ten to a folder. They compress to a quarter, as source code does.
func makeTree(files int) string {
	return fmt.Sprintf(`import os
for n in range(%d):
    folder = f"tree/{n // 500}/{n // 10}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{n}", "wb") as f:
        f.write(os.urandom(2500) * 4)`, files)
}

// A source is a session with the tree, to take snapshots of.
type source struct {
	*fleet
	latest wire.SnapshotInfo
}

var inSource = client.Options{Session: "source", Timeout: 10 * time.Minute}

func (b *bench) newSource(files int) *source {
	f := b.startFleet(localProfile)
	b.later(f.command("yardctl", "sessions", "destroy", "--all").Run)
	check(f.do(client.Argv(systemPython, "-c", makeTree(files)), inSource))
	check(program("sync")()) // or the first write that is synced pays for the whole tree
	return &source{fleet: f}
}

func (s *source) snapshot() error {
	result, err := s.client.Do(ctx, client.CreateSnapshot(wire.SnapshotOptions{}), inSource)
	if err != nil {
		return err
	}
	if result.Snapshot == nil {
		return fmt.Errorf("the snapshot ended %s: %w", result.Status, result.Error)
	}
	s.latest = result.Snapshot.SnapshotInfo
	return nil
}

func (s *source) edit() { check(s.do(client.Command("date +%N >> tree/0/0/0"), inSource)) }

// fork makes a session from the latest snapshot, and runs its first command.
func (s *source) fork() error {
	return s.do(doTrue, client.Options{Session: "fork" + strconv.FormatInt(s.sessions.Add(1), 10), From: s.latest.ID, Timeout: inSource.Timeout})
}

// forkMany returns how long the tree's first snapshot and its forks take, and then as many more forks of that snapshot.
func (s *source) forkMany() (first, again time.Duration) {
	forks := func() error { return together(forkCallers, manyForks, anyCaller(s.fork)) }
	taking := elapsed(s.snapshot)
	first, again = taking+elapsed(forks), elapsed(forks)
	fmt.Printf("  the first snapshot stores %s in %.2f s; with it %d forks answer in %.2f s, and %[3]d more in %.2[5]f s\n",
		display.Bytes(s.latest.Added), taking.Seconds(), manyForks, first.Seconds(), again.Seconds())
	return first, again
}

func snapshots(b *bench) {
	fmt.Printf("a tree of %d files and %d MB\n", *treeFiles, *treeFiles/100)
	dir := b.folder()
	write := exec.Command(systemPython, "-c", makeTree(*treeFiles))
	write.Dir = dir
	check(write.Run())
	copyTree := func() error {
		return program("cp", "-a", filepath.Join(dir, "tree"), filepath.Join(dir, rand.Text()))()
	}

	s := b.newSource(*treeFiles)
	first, again := s.forkMany()
	copies := elapsed(func() error { return together(forkCallers, forkCallers, anyCaller(copyTree)) }) * manyForks / forkCallers
	fmt.Printf("  %d times cp -a would take %.0f s, at the rate of %d side by side\n", manyForks, copies.Seconds(), forkCallers)
	atLeast("forks with their first snapshot, in the time of as many cp -a", copies.Seconds()/first.Seconds(), 20)
	atLeast("the same from a snapshot that exists", copies.Seconds()/again.Seconds(), 20)

	check(s.command("yardctl", "sessions", "destroy", "--all").Run()) // so that no sandbox has to be stopped for another
	check(program("sync")())
	plain, fork := timed("first command of a new session", s.inNewSession), timed("a fork and its first command", s.fork)
	compare(60, plain, fork)
	atMost("a fork, in new sessions", fork.median()/plain.median(), 1.3)

	s = b.newSource(*treeFiles)
	check(s.snapshot())
	check(s.fork()) // which waits for the cache to fill
	small, copied := &subject{name: "a snapshot after a small edit", before: s.edit, step: s.snapshot}, timed("cp -a", copyTree)
	measure(8, small)
	measure(3, copied)
	report(small, copied)
	atMost("that snapshot, in cp -a", small.median()/copied.median(), 0.1)
	atMost("KB that it stores", float64(s.latest.Added)/1000, 100)
}

// snapshotsBesideDocker has Docker keep the tree in a container's own layer, which is what a commit takes.
func snapshotsBesideDocker(b *bench, image string) {
	name := "sandyard-bench-" + strings.ToLower(rand.Text()[:8])
	b.later(program("docker", "rm", name))
	check(program("docker", "run", "--name", name, "--network", "none", "--user", "0", "--workdir", "/opt", image, "python3", "-c", makeTree(*treeFiles))())
	commit := elapsed(program("docker", "commit", name, name))
	b.later(program("docker", "rmi", name))
	runs := elapsed(func() error {
		return together(forkCallers, manyForks, anyCaller(program("docker", "run", "--rm", "--network", "none", name, "true")))
	})
	fmt.Printf("a tree of %d files: docker commit takes %.2f s, and %d times docker run %.2f s. On local:\n", *treeFiles, commit.Seconds(), manyForks, runs.Seconds())
	first, again := b.newSource(*treeFiles).forkMany()
	atLeast("forks with their first snapshot, in the time of docker commit and as many docker run", (commit+runs).Seconds()/first.Seconds(), 20)
	atLeast("the same from a snapshot that exists, in that of docker run alone", runs.Seconds()/again.Seconds(), 20)
}

// snapshotsAtScale times each step on the usual tree and on ten times that.
func snapshotsAtScale(b *bench) {
	rows := [][]string{{"", "usual", "ten times", "time", "the worker's growth"}}
	var sources [2]*source
	var costs [3][2]cost
	for i, files := range []int{*treeFiles, 10 * *treeFiles} {
		s := b.newSource(files)
		costs[0][i], costs[1][i] = costOf(s.fleet, s.snapshot), costOf(s.fleet, s.fork)
		s.edit()
		costs[2][i], sources[i] = costOf(s.fleet, s.snapshot), s
	}
	for i, name := range []string{"first snapshot", "its first fork", "a snapshot after a small edit"} {
		rows = append(rows, growthRow(fmt.Sprintf("%d files: %s", *treeFiles, name), costs[i]))
	}
	check(display.Table(os.Stdout, rows))

	plain, large := timed("first command of a new session", sources[1].inNewSession), timed("the same in a fork of ten times the tree", sources[1].fork)
	compare(40, plain, timed("the same in a fork of the tree", sources[0].fork), large)
	atMost("a fork of ten times the tree, in new sessions", large.median()/plain.median(), 1.3)
}
