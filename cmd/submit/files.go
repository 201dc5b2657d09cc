package main

import (
	"io"
	"os"

	"github.com/alecthomas/kong"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A pathArg keeps bytes that are not UTF-8, which the parser would replace in a string.
type pathArg string

// Decode implements kong.MapperValue.
func (p *pathArg) Decode(c *kong.DecodeContext) error {
	word, err := c.Scan.PopValue("path")
	*p = pathArg(word.String())
	return err
}

// syncFlags keep a folder in step.
type syncFlags struct {
	Exclude []string `placeholder:"GLOB" sep:"none" help:"Neither copy nor delete what matches in a folder, as in .gitignore; may be repeated."`
	Delete  bool     `help:"Remove from the destination folder what the source lacks."`
}

func (f syncFlags) addTo(o client.Options) client.Options {
	o.Exclude, o.Delete = f.Exclude, f.Delete
	return o
}

type putCommand struct {
	sandboxFlags
	syncFlags
	Local  pathArg `arg:"" help:"A file or folder here, or - for stdin."`
	Remote pathArg `arg:"" help:"Its path in the sandbox. Quote a ~, which is the home there."`
}

func (c *putCommand) Run(a *app) error {
	if c.Local != "-" {
		return a.do(client.Put(string(c.Local), string(c.Remote)), c.addTo(c.options()))
	}
	return withStdin(func(content *io.SectionReader) error {
		return a.do(client.WriteFrom(string(c.Remote), content, 0o644), c.addTo(c.options()))
	})
}

// withStdin reads all of stdin before it calls use, since a request carries its content's hash.
func withStdin(use func(*io.SectionReader) error) error {
	spool, err := os.CreateTemp("", "sandyard-put-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	size, err := io.Copy(spool, io.LimitReader(os.Stdin, wire.MaxFileBytes+1))
	if err != nil {
		return err
	}
	return use(io.NewSectionReader(spool, 0, size))
}

type getCommand struct {
	sandboxFlags
	syncFlags
	Force  bool    `help:"Let a folder replace or delete local files that are newer, or that you have changed."`
	Remote pathArg `arg:"" help:"A file or folder in the sandbox. Quote a ~, which is the home there."`
	Local  pathArg `arg:"" help:"Its path here, or - for stdout."`
}

func (c *getCommand) Run(a *app) error {
	if c.Local == "-" {
		return a.do(client.ReadFile(string(c.Remote)), c.addTo(c.options()))
	}
	o := c.addTo(c.options())
	o.Force = c.Force
	return a.do(client.Get(string(c.Remote), string(c.Local)), o)
}

type lsCommand struct {
	sandboxFlags
	Long  bool      `short:"l" help:"Show type, mode, size and time too."`
	Paths []pathArg `arg:"" name:"path" default:"."`
}

func (c *lsCommand) Run(a *app) error {
	a.namesOnly = !c.Long
	return doEach(a, client.List, c.Paths, c.options())
}

type pathsCommand struct {
	sandboxFlags
	Paths []pathArg `arg:"" name:"path"`
}

type (
	statCommand  struct{ pathsCommand }
	mkdirCommand struct{ pathsCommand }
	rmCommand    struct{ pathsCommand }
)

func (c *statCommand) Run(a *app) error  { return doEach(a, client.Stat, c.Paths, c.options()) }
func (c *mkdirCommand) Run(a *app) error { return doEach(a, client.Mkdir, c.Paths, c.options()) }
func (c *rmCommand) Run(a *app) error    { return doEach(a, client.Remove, c.Paths, c.options()) }

type mvCommand struct {
	sandboxFlags
	From pathArg `arg:""`
	To   pathArg `arg:""`
}

func (c *mvCommand) Run(a *app) error {
	return a.do(client.Move(string(c.From), string(c.To)), c.options())
}
