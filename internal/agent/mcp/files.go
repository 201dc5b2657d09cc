package mcp

import (
	"context"
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *server) addFileTools() {
	addTool(s, &sdk.Tool{
		Name: "read_sandbox_file", Title: "Read a file", Annotations: reads(),
		Description: "Read a UTF-8 text file in the sandbox, look at a PNG or JPEG image, or list a folder. " +
			"Of a long text you get the beginning and the end, unless you ask for a range of lines.",
	}, readFile)
	addTool(s, &sdk.Tool{
		Name: "write_sandbox_file", Title: "Write a file", Annotations: overwrites(),
		Description: "Write a text file in the sandbox, replacing any that is there. Missing folders are made.",
	}, writeFile)
	addTool(s, &sdk.Tool{
		Name: "edit_sandbox_file", Title: "Edit a file", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)},
		Description: "Replace a piece of a text file in the sandbox. The edit happens whole or not at all, and keeps the file's mode and line endings.",
	}, editFile)
}

type pathArgs struct {
	Path string `json:"path" jsonschema:"Relative to the working folder, whatever a shell's cd; absolute; or starting with ~/."`
	placeArgs
}

type writeArgs struct {
	pathArgs
	Content string `json:"content" jsonschema:"The file's whole text."`
}

func writeFile(ctx context.Context, c *call, in writeArgs) (outcome, error) {
	p, err := c.locateFiles(ctx, in.placeArgs)
	if err != nil {
		return outcome{}, err
	}
	var result *client.Result
	write := client.WriteFile(in.Path, []byte(in.Content), 0)
	if len(in.Content) <= wire.MaxInlineBytes {
		result = c.run(ctx, write, c.options(p))
	} else {
		result, err = c.transfer(ctx, write, c.options(p))
	}
	if err != nil {
		return outcome{}, err
	}
	o := p.outcome(result)
	o.ifDone = fmt.Sprintf("Wrote %d bytes to %s.", len(in.Content), in.Path)
	return o, nil
}

type editArgs struct {
	pathArgs
	Old string `json:"old_text"              jsonschema:"The exact text to replace, with its indentation. It must occur once, so include lines around it if need be."`
	New string `json:"new_text"              jsonschema:"What takes its place. Empty deletes it."`
	All bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence."`
}

func editFile(ctx context.Context, c *call, in editArgs) (outcome, error) {
	p, err := c.locateFiles(ctx, in.placeArgs)
	if err != nil {
		return outcome{}, err
	}
	o := p.outcome(c.run(ctx, client.Edit(in.Path, wire.Edit{Old: in.Old, New: in.New, All: in.All}), c.options(p)))
	if o.unsupported() {
		return o, advise(o.Error, "Write the whole file with write_sandbox_file, or change it with run_command.")
	}
	o.ifDone = fmt.Sprintf("Edited %s.", in.Path)
	return o, nil
}

func (c *call) locateFiles(ctx context.Context, in placeArgs) (place, error) {
	p, err := c.locate(ctx, in)
	if err != nil {
		return p, err
	}
	return p, p.needsMemory()
}
