package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
	latest       wire.SnapshotInfo
	files, edits int
}

var inSource = client.Options{Session: "source", Timeout: 10 * time.Minute}

func (b *bench) newSource(files int) *source {
	f := b.startFleet(localProfile)
	b.later(f.command("yardctl", "sessions", "destroy", "--all").Run)
	check(f.do(client.Argv(systemPython, "-c", makeTree(files)), inSource))
	check(program("sync")()) // or the first write that is synced pays for the whole tree
	return &source{fleet: f, files: files}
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

// edit adds ten bytes to a file.
func (s *source) edit() {
	check(s.do(client.Command("date +%N >> tree/0/0/0"), inSource))
	s.edits++
}

// fork makes a session from the latest snapshot, and runs its first command.
func (s *source) fork() error { return s.do(doTrue, s.inFork()) }

func (s *source) inFork() client.Options {
	return client.Options{Session: "fork" + strconv.FormatInt(s.sessions.Add(1), 10), From: s.latest.ID, Timeout: inSource.Timeout}
}

// checkFork fails unless a fork has every file and every edit.
func (s *source) checkFork() {
	look := fmt.Sprintf("test $(find tree -type f | wc -l) = %d && test $(wc -c < tree/0/0/0) = %d", s.files, 10000+10*s.edits)
	check(s.do(client.Command(look), s.inFork()))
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
	check(program("sync")())
	copies := elapsed(func() error { return together(forkCallers, forkCallers, anyCaller(copyTree)) }) * manyForks / forkCallers
	fmt.Printf("  %d times cp -a would take %.0f s, at the rate of %d side by side\n", manyForks, copies.Seconds(), forkCallers)
	atLeast("forks with their first snapshot, in the time of as many cp -a", copies.Seconds()/first.Seconds(), 20)
	atLeast("the same from a snapshot that exists", copies.Seconds()/again.Seconds(), 20)

	check(s.command("yardctl", "sessions", "destroy", "--all").Run()) // so that no sandbox has to be stopped for another
	check(program("sync")())
	plain, fork := timed("first command of a new session", s.inNewSession), timed("a fork and its first command", s.fork)
	compare(60, plain, fork)
	atMost("a fork, in new sessions", fork.median()/plain.median(), 1.3)

	b.newSource(*treeFiles).smallEdits(copyTree)
}

// smallEdits takes enough snapshots for their stack to be cut down. No subject pays for the other's unwritten pages.
func (s *source) smallEdits(copyTree func() error) {
	const turns, editsPerTurn = 5, 5
	check(s.snapshot())
	s.checkFork() // which waits for the cache to fill
	small, copied := timed("a snapshot after a small edit", s.snapshot), timed("cp -a", copyTree)
	var most int64
	for range turns {
		check(program("sync")())
		for range editsPerTurn {
			s.edit()
			small.times = append(small.times, elapsed(small.step))
			most = max(most, s.latest.Added)
		}
		check(program("sync")())
		copied.times = append(copied.times, elapsed(copied.step))
	}
	s.checkFork()
	report(small, copied)
	atMost("that snapshot, in cp -a", small.median()/copied.median(), 0.1)
	atMost(fmt.Sprintf("KB that the largest of %d stores", len(small.times)), float64(most)/1000, 100)
}

// snapshotsBesideDocker has Docker keep the tree in a container's own layer, which is what a commit takes.
// The containers are removed afterwards, as the forks are.
func snapshotsBesideDocker(b *bench) {
	image := os.Getenv("TESTBED_IMAGE")
	if image == "" {
		check(errors.New("TESTBED_IMAGE is not set; `test/testbed/with docker --` sets it"))
	}
	name := "sandyard-bench-" + strings.ToLower(rand.Text()[:8])
	b.later(program("docker", "rm", name))
	check(program("docker", "run", "--name", name, "--network", "none", "--user", "0", "--workdir", "/opt", image, "python3", "-c", makeTree(*treeFiles))())
	check(program("sync")())
	commit := elapsed(program("docker", "commit", name, name))
	b.later(program("docker", "rmi", name))
	b.later(program("docker", "container", "prune", "--force", "--filter", "label="+name))
	runs := elapsed(func() error {
		return together(forkCallers, manyForks, anyCaller(program("docker", "run", "--label", name, "--network", "none", name, "true")))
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
	var peaks [2]float64
	for i, files := range []int{*treeFiles, 10 * *treeFiles} {
		s := b.newSource(files)
		note := func(step func() error) cost {
			c := costOf(s.fleet, step)
			peaks[i] = max(peaks[i], memory(s.pid(), "status", "VmHWM"))
			return c
		}
		costs[0][i], costs[1][i] = note(s.snapshot), note(s.fork)
		edited := make([]cost, 5)
		for n := range edited {
			s.edit()
			edited[n] = note(s.snapshot)
		}
		slices.SortFunc(edited, func(a, b cost) int { return cmp.Compare(a.took, b.took) })
		costs[2][i], sources[i] = edited[len(edited)/2], s
		s.checkFork()
	}
	steps := []string{"first snapshot", "its first fork", "a snapshot after a small edit"}
	for i, name := range steps {
		rows = append(rows, growthRow(fmt.Sprintf("%d files: %s", *treeFiles, name), costs[i]))
	}
	check(display.Table(os.Stdout, rows))
	for i, name := range steps {
		atMost(name+", in times as long", costs[i][1].took.Seconds()/costs[i][0].took.Seconds(), 10)
	}
	atMost(fmt.Sprintf("the worker's peak of %.0f MB, in that of %.0f MB", peaks[1], peaks[0]), peaks[1]/peaks[0], 10)

	plain, large := timed("first command of a new session", sources[1].inNewSession), timed("the same in a fork of ten times the tree", sources[1].fork)
	compare(40, plain, timed("the same in a fork of the tree", sources[0].fork), large)
	atMost("a fork of ten times the tree, in new sessions", large.median()/plain.median(), 1.3)
}
