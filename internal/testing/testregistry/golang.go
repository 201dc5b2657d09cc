package testregistry

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/mod/module"
)

// Go serves a GOPROXY. Name is a module's path, such as example.test/hello, and
// its root is a main package. Its package lib imports that of each module that it
// requires. No checksum database knows it: set GOSUMDB=off.
func (ca *CA) Go(t testing.TB, releases ...Release) *Server {
	t.Helper()
	files := site{}
	for _, r := range releases {
		escaped, err := module.EscapePath(r.Name)
		check(t, err)
		version := "v" + strings.TrimPrefix(r.Version, "v")
		dir, root := "/"+escaped+"/@v/", r.Name+"@"+version+"/"
		goMod := fmt.Sprintf("module %s\n\ngo 1.18\n", r.Name)
		library := "package lib\n"
		for name, required := range r.dependencies() {
			goMod += fmt.Sprintf("require %s %s\n", name, required)
			library += fmt.Sprintf("import _ %q\n", name+"/lib")
		}
		info := object{"Version": version}
		if !r.Undated {
			info["Time"] = r.published()
		}

		files[dir+"list"] = append(files[dir+"list"], version+"\n"...)
		files[dir+version+".info"] = encode(info)
		files[dir+version+".mod"] = []byte(goMod)
		files[dir+version+".zip"] = tree{
			root + "go.mod":     goMod,
			root + "lib/lib.go": library,
			root + "main.go":    fmt.Sprintf(goProgram, r.Name+"/lib", r.banner()+"\n"),
		}.zip(t)
	}
	return ca.serve(t, "go", "", files)
}

// It does without fmt, which a cold build cache would have to compile.
const goProgram = `package main

import "syscall"
import _ %q

func main() { syscall.Write(1, []byte(%q)) }
`
