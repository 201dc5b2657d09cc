package mcp

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	promoteTool = "promote_extension"
	// extensionPrefix starts no built-in tool's name, so none can be shadowed.
	extensionPrefix = "ext_"
)

func (o *offer) permitsExtensions() bool {
	return slices.ContainsFunc(o.profiles, func(p wire.Profile) bool { return p.Extensions })
}

// offerExtensions makes the tools those that are approved now. If the fleet cannot say, they stay as they are.
func (s *server) offerExtensions(ctx context.Context, offered *offer) {
	wanted := map[string]string{} // descriptions, by tool
	if offered.permitsExtensions() {
		c, err := s.fleet.client(ctx)
		if err != nil {
			return
		}
		builds, err := c.Extensions(ctx)
		if err != nil {
			return
		}
		wanted[promoteTool] = ""
		for _, b := range builds {
			if b.Approved {
				wanted[extensionPrefix+b.Name] = fmt.Sprintf("An extension that an agent built and a person approved. Its author says: %q", b.Description)
			}
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for tool := range maps.Keys(s.extensions) {
		if _, stays := wanted[tool]; !stays {
			s.protocol.RemoveTools(tool)
		}
	}
	for tool, description := range wanted {
		switch old, had := s.extensions[tool]; {
		case had && old == description:
		case tool == promoteTool:
			s.addPromoteTool()
		default:
			addTool(s, &sdk.Tool{Name: tool, Description: description, Annotations: runs()}, func(ctx context.Context, c *call, in invokeArgs) (outcome, error) {
				return invoke(ctx, c, strings.TrimPrefix(tool, extensionPrefix), in)
			})
		}
	}
	s.extensions = wanted
}

func (s *server) addPromoteTool() {
	addTool(s, &sdk.Tool{
		Name: promoteTool, Title: "Promote a module to a tool", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
		Description: "Ask for a WebAssembly module that you built in the sandbox to become the tool ext_NAME. It must be a WASI preview 1 command " +
			"(Go: GOOS=wasip1 GOARCH=wasm) that reads JSON on stdin and writes JSON to stdout. A person must approve it, and then each capability; tell the user so.",
	}, promote)
}

type promoteArgs struct {
	Path         string   `json:"path"                   jsonschema:"The module's file, relative to /workspace."`
	Name         string   `json:"name"                   jsonschema:"Lower-case letters, digits, - and _."`
	Description  string   `json:"description,omitempty"  jsonschema:"What it does, and what input it takes."`
	Capabilities []string `json:"capabilities,omitempty" jsonschema:"What it needs: http:HOST/PATH-PREFIX, secret:NAME or invoke:EXTENSION. It gets none until each is granted."`
	placeArgs
}

func promote(ctx context.Context, c *call, in promoteArgs) (outcome, error) {
	p, err := c.locateFiles(ctx, in.placeArgs)
	if err != nil {
		return outcome{}, err
	}
	result := c.run(ctx, client.Promote(in.Path, client.Promotion{Name: in.Name, Description: in.Description, Request: in.Capabilities}), c.options(p))
	o := p.outcome(result)
	if b := result.Extension; b != nil && b.Approved {
		o.ifDone = "This build is approved already, as the tool " + extensionPrefix + b.Name + "."
	} else if b != nil {
		o.ifDone = fmt.Sprintf("Promoted %s, with the hash %s. It cannot run until an operator approves it with `yardctl approvals`; tell the user.", b.Name, b.Hash)
	}
	return o, nil
}

// invokeArgs are the extension's input, whatever they hold.
type invokeArgs map[string]any

func invoke(ctx context.Context, c *call, name string, in invokeArgs) (outcome, error) {
	p, err := c.locate(ctx, placeArgs{})
	if err != nil {
		return outcome{}, err
	}
	input := []byte("{}")
	if len(in) > 0 {
		input = c.arguments // exactly, since decoding rounds large numbers
	}
	return newOutcome(c.run(ctx, client.Invoke(name, input), c.options(p))), nil
}
