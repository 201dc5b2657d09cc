package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type promoteCommand struct {
	requestFlags
	Path        string   `arg:"" help:"A WASI preview 1 module in the sandbox, relative to /workspace."`
	Name        string   `required:"" placeholder:"NAME" help:"What it will be invoked as."`
	Request     []string `placeholder:"CAPABILITY" sep:"none" help:"http:HOST/PATH-PREFIX, secret:NAME or invoke:EXTENSION; may be repeated. A person grants each."`
	More        []string `arg:"" optional:"" name:"capability" help:"Further ones, which need not repeat the flag."`
	Description string   `placeholder:"TEXT" help:"What it does and what input it takes, for the person who approves it and the models that use it."`
}

func (c *promoteCommand) Run(a *app) error {
	a.promoting = true
	return a.do(client.Promote(c.Path, client.Promotion{Name: c.Name, Description: c.Description, Request: append(c.Request, c.More...)}), c.options())
}

type invokeCommand struct {
	requestFlags
	Name  string `arg:""`
	Input string `arg:"" name:"input" default:"{}" help:"JSON, or - to read it from stdin."`
}

func (c *invokeCommand) Run(a *app) (err error) {
	input := []byte(c.Input)
	if c.Input == "-" {
		if input, err = io.ReadAll(io.LimitReader(decodeText(os.Stdin), wire.MaxInlineBytes+1)); err != nil {
			return err
		}
	}
	return a.do(client.Invoke(c.Name, input), c.options())
}

type extensionsCommand struct{ jsonFlag }

func (*extensionsCommand) Run(a *app, fleet *client.Client) error {
	builds, err := fleet.Extensions(context.Background())
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(append([]wire.ExtensionInfo{}, builds...))
	}
	return printExtensions(builds)
}

func printExtensions(builds []wire.ExtensionInfo) error {
	table := [][]string{{"NAME", "STATE", "HASH", "GRANTED", "REQUESTED"}}
	for _, b := range builds {
		state := "waits for approval"
		if b.Approved {
			state = "approved"
		}
		table = append(table, []string{b.Name, state, fmt.Sprintf("%.16s", b.Hash), cmp.Or(strings.Join(b.Granted, " "), "-"), cmp.Or(strings.Join(b.Requested, " "), "-")})
	}
	return display.Table(os.Stdout, table)
}
