package testregistry

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/mod/module"
)

// Go serves a GOPROXY. Name is a module's path, such as example.test/hello, and
// its root is a main package. No checksum database knows it: set GOSUMDB=off.
func (ca *CA) Go(t testing.TB, releases ...Release) *Server {
	t.Helper()
	files := site{}
	for _, r := range releases {
		escaped, err := module.EscapePath(r.Name)
		check(t, err)
		version := "v" + strings.TrimPrefix(r.Version, "v")
		dir, root := "/"+escaped+"/@v/", r.Name+"@"+version+"/"
		goMod := fmt.Sprintf("module %s\n\ngo 1.18\n", r.Name)

		files[dir+"list"] = append(files[dir+"list"], version+"\n"...)
		files[dir+version+".info"] = encode(object{"Version": version, "Time": r.published()})
		files[dir+version+".mod"] = []byte(goMod)
		files[dir+version+".zip"] = tree{
			root + "go.mod":  goMod,
			root + "main.go": fmt.Sprintf(goProgram, r.banner()+"\n"),
		}.zip(t)
	}
	return ca.serve(t, "go", "", files)
}

// It does without fmt, which a cold build cache would have to compile.
const goProgram = `package main

import "syscall"

func main() { syscall.Write(1, []byte(%q)) }
`
