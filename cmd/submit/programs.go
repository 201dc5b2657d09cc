package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type runCommand struct {
	programFlags
	Command []string `arg:"" help:"After --: one argument is a shell command; several are an argv, with no shell."`
}

func (c *runCommand) Run(a *app) error {
	if len(c.Command) == 1 {
		return a.do(client.Command(c.Command[0]), c.options())
	}
	return a.do(client.Argv(c.Command...), c.options())
}

type codeCommand struct {
	programFlags
	Language string `short:"l" placeholder:"NAME" help:"python, node, bash, or another that the profile has. Default: by the file's ending, else python."`
	outDirFlag
	File   string `short:"f" placeholder:"FILE" help:"Read the source from a file. A .ipynb runs cell by cell."`
	Source string `arg:"" optional:"" help:"The source, or - to read it from stdin."`
}

var languageByEnding = map[string]string{".js": "node", ".cjs": "node", ".mjs": "node", ".sh": "bash", ".bash": "bash"}

func (c *codeCommand) Run(a *app) error {
	if c.Source == "" && isNotebook(c.File) {
		return c.runNotebook(a)
	}
	source, err := c.source()
	if err != nil {
		return err
	}
	language := cmp.Or(c.Language, languageByEnding[filepath.Ext(c.File)], "python")
	a.outDir = c.OutDir
	if c.OutDir != "" && c.Context == "" {
		return errors.New("--out-dir needs --context: only code in a context has outputs")
	}
	return a.do(client.Code(language, source), c.options())
}

func (c *codeCommand) source() (string, error) {
	from := os.Stdin
	switch {
	case (c.Source == "") == (c.File == ""):
		return "", errors.New("give the source once: as an argument, with -f FILE, or as - for stdin")
	case c.Source == "-" || c.File == "-":
		if c.Stdin {
			return "", errors.New("stdin cannot be both the source and the job's input")
		}
	case c.File != "":
		file, err := os.Open(c.File)
		if err != nil {
			return "", err
		}
		defer file.Close()
		from = file
	default:
		return c.Source, nil
	}
	source, err := io.ReadAll(io.LimitReader(decodeText(from), wire.MaxSourceBytes+1))
	if err != nil {
		return "", fmt.Errorf("read the source: %w", err)
	}
	if len(source) > wire.MaxSourceBytes {
		return "", wire.Errorf(wire.CodeTooLarge, "the source is over the limit of %d bytes (512 KiB); put it in the sandbox as a file", wire.MaxSourceBytes)
	}
	return string(source), nil
}

// decodeText drops a byte-order mark, and converts UTF-16 that starts with one. All else passes unchanged.
func decodeText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
