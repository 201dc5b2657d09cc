package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
)

const imageProfile = "profiles: {default: {type: local, policy: {images: ['127.0.0.1:*/*']}}}\n"

func images(b *bench) {
	const sandboxes, coldPulls = 200, 5
	t := asTest{bench: b}
	registry := testimage.NewRegistry(t)
	layers := []testimage.Layer{testimage.Shell(t, "true"), testimage.Tree(t, must(filepath.Glob("/usr/lib/python3.*"))...)}
	fmt.Printf("an image of %s in %d layers, with gzip, from a registry on loopback\n", display.Bytes(int64(len(layers[0])+len(layers[1]))), len(layers))
	pushed := 0
	pushUnseen := func() testimage.Ref { // it shares no layer with another
		pushed++
		const trailer = 1024 // of a tar
		marker, image := testimage.Files(t, testimage.File{Name: "number", Body: strconv.Itoa(pushed)}), testimage.Image{Compression: "gzip"}
		for _, layer := range layers {
			image.Layers = append(image.Layers, slices.Concat(marker[:len(marker)-trailer], layer))
		}
		return registry.Push(t, "bench:"+strconv.Itoa(pushed), image)
	}

	f, cached := b.startImageFleet(), pushUnseen()
	plain := timed("first command of a new session", f.inNewSession)
	byTag, byDigest := timed("the same in a cached image, by its tag", f.inImage(&cached.Tagged)), timed("the same by its digest", f.inImage(&cached.Pinned))
	compare(60, plain, byTag, byDigest)
	atMost("a session in a cached image, in those with none", byTag.median()/plain.median(), 1.3)
	atMost("the same by its digest", byDigest.median()/plain.median(), 1.3)

	f = b.startImageFleet()
	check(f.inImage(&cached.Tagged)())
	before := diskUsed(f.Home)
	check(together(4, sandboxes, anyCaller(f.inImage(&cached.Tagged))))
	atMost(fmt.Sprintf("KB of disk for each of %d sandboxes of one image", sandboxes), float64(diskUsed(f.Home)-before)/sandboxes/1000, 100)

	var unseen string
	cold := timed("a cold pull and first command", b.startImageFleet().inImage(&unseen))
	cold.before = func() { unseen = pushUnseen().Tagged }
	if !*withDocker {
		compare(coldPulls, cold)
		return
	}
	docker := &subject{name: "docker pull and docker run", before: cold.before, step: func() error {
		b.later(program("docker", "rmi", unseen))
		return errors.Join(program("docker", "pull", unseen)(), program("docker", "run", "--rm", "--network", "none", unseen, "/bin/true")())
	}}
	compare(coldPulls, cold, docker)
	atMost("a cold pull and first command, in Docker's", cold.median()/docker.median(), 1)
}

func (b *bench) startImageFleet() *fleet {
	f := b.startFleet(imageProfile)
	b.later(f.command("yardctl", "sessions", "destroy", "--all").Run)
	return f
}

// inImage returns a step that makes a session from the image that a variable names by then.
func (a *agent) inImage(image *string) func() error {
	return func() error {
		return a.do(doTrue, client.Options{Session: "new" + strconv.FormatInt(a.sessions.Add(1), 10), Image: *image})
	}
}

// diskUsed counts the blocks of all that can be read in a folder.
func diskUsed(folder string) (bytes int64) {
	check(filepath.WalkDir(folder, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	}))
	return bytes
}

// asTest has as much of a test as package testimage uses.
type asTest struct {
	testing.TB
	bench *bench
}

func (asTest) Helper()           {}
func (asTest) Fatal(args ...any) { check(errors.New(fmt.Sprint(args...))) }

func (t asTest) Cleanup(cleanup func()) {
	t.bench.later(func() error {
		cleanup()
		return nil
	})
}
