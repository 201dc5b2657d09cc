package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/notebook"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// endContextTimeout bounds the wait for the fleet to accept the end of a notebook's context.
const endContextTimeout = 2 * time.Second

// languageByKernel gives our names for those in a notebook, where they differ.
var languageByKernel = map[string]string{"": "python", "python3": "python", "javascript": "node"}

// lastCells end an interpreter. Python's first drops its variables, so that open files are flushed.
var lastCells = map[string]string{
	"python": "(lambda leave: (globals().clear(), leave(0)))(__import__('os')._exit)",
	"node":   "process.exit()",
	"bash":   "exit 0",
}

func isNotebook(path string) bool { return strings.EqualFold(filepath.Ext(path), ".ipynb") }

func readNotebook(path string) (notebook.Notebook, error) {
	file, err := os.Open(path)
	if err != nil {
		return notebook.Notebook{}, err
	}
	defer file.Close()
	return notebook.Read(decodeText(file))
}

// runNotebook makes a request of each cell, until one fails. With no --context they get a new one, which ends with them.
func (c *codeCommand) runNotebook(a *app) error {
	if c.Detach || c.Background || c.Stdin {
		return errors.New("a notebook's cells are sent one after another, so it takes no --detach, --background or --stdin")
	}
	book, err := readNotebook(c.File)
	if err != nil {
		return err
	}
	if len(book.Cells) == 0 {
		say("the notebook has no code to run")
		return nil
	}
	language := cmp.Or(strings.ToLower(c.Language), languageByKernel[book.Language], book.Language)
	o := c.options()
	// The same --id must give the same requests.
	o.Context = cmp.Or(c.Context, "notebook-"+wire.IDDigest(cmp.Or(c.ID, rand.Text())).String()[:16])
	a.outDir = c.OutDir
	for i, cell := range book.Cells {
		if c.ID != "" {
			o.ID = fmt.Sprintf("%s-%d", c.ID, cell.Number)
		}
		if err := a.do(client.Code(language, cell.Source), o); err != nil {
			return err
		}
		if i == 0 && a.failure != nil { // no interpreter has started
			return nil
		}
		o.Cwd, o.From, o.Mounts = "", "", nil // these last, and a cell may change its folder
		if cell.MayRaise && a.status == 1 {
			a.status = 0
		}
		if a.status != 0 || streams.isBroken() {
			say(fmt.Sprintf("stopped at cell %d of the notebook; code cells not run: %d", cell.Number, len(book.Cells)-i-1))
			break
		}
	}
	if c.Context == "" {
		endContext(a.client, language, o)
	}
	return nil
}

// endContext does not wait for the result. If it fails, the interpreter stays until the sandbox stops or needs its place.
func endContext(c *client.Client, language string, o client.Options) {
	ctx, cancel := context.WithTimeout(context.Background(), endContextTimeout)
	defer cancel()
	o.ID, o.Env, o.Detach = "", nil, true
	_, _ = c.Do(traced(ctx), client.Code(language, lastCells[language]), o)
}
