package main

import (
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandyard-project/sandyard/pkg/client"
)

const gibibyte = 1 << 30

func (s *subject) megabytesASecond() float64 { return gibibyte / 1e3 / s.median() }

func (a *agent) output(bytes int) func() error {
	return func() error {
		return a.do(client.Argv("head", "-c", strconv.Itoa(bytes), "/dev/zero"), client.Options{Stdout: io.Discard})
	}
}

func bulk(b *bench) {
	f, path := b.startFleet(localProfile), filepath.Join(b.folder(), "file")
	file := must(os.Create(path))
	must(io.CopyN(file, rand.NewChaCha8([32]byte{}), gibibyte))
	check(file.Close())
	check(f.do(doTrue, client.Options{}))

	here, there := watchGrowth(os.Getpid()), watchGrowth(f.pid())
	subjects := []*subject{
		timed("put of 1 GiB", f.step(client.Put(path, "file"))), timed("get of 1 GiB", f.step(client.Get("file", path))), timed("1 GiB of live output", f.output(gibibyte)),
	}
	compare(1, append(subjects, timed("cp of 1 GiB, no sandbox", program("cp", path, path+".copy")))...)
	for _, s := range subjects {
		atLeast(s.name+", in MB/s", s.megabytesASecond(), 150)
	}
	atMost("the client's growth, in MB", here(), 100)
	atMost("the worker's, with NATS in it", there(), 100)
}
