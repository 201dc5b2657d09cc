package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// syncTree copies a tree to a new place in each round, and then copies it there again.
func syncTree(b *bench) {
	const rounds = 3
	fmt.Printf("a tree of %d files and %d MB\n", *treeFiles, *treeFiles/100)
	f, dir := b.startFleet(localProfile), b.folder()
	write := exec.Command(systemPython, "-c", makeTree(*treeFiles))
	write.Dir = dir
	check(write.Run())
	check(f.do(doTrue, client.Options{}))

	var place string
	tree := filepath.Join(dir, "tree")
	put := func() error { return f.do(client.Put(tree, place), client.Options{}) }
	get := func() error { return f.do(client.Get(place, filepath.Join(dir, place)), client.Options{}) }
	first, second, edited := timed("first put", put), timed("second put, unchanged", put), timed("put after one edit", put)
	edited.before = func() { check(os.WriteFile(filepath.Join(tree, "0/0/0"), []byte(place), 0o644)) }
	subjects := []*subject{first, second, edited, timed("first get", get), timed("second get, unchanged", get)}
	for round := range rounds {
		place = "copy" + strconv.Itoa(round)
		for _, s := range subjects {
			if s.before != nil {
				s.before()
			}
			check(program("sync")()) // so that none pays for another's unwritten pages
			s.times = append(s.times, elapsed(s.step))
		}
	}
	report(subjects...)
	atMost("the second put, in first ones", second.median()/first.median(), 0.2)
}
