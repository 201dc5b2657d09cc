package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	promoteTool = "promote_extension"
	// extensionPrefix starts no built-in tool's name, so none can be shadowed.
	extensionPrefix = "ext_"
	inputArgument   = "input_json"
	// maxDescriptionBytes leaves room for the mark of a cut, within the 1024 characters that some models' APIs take.
	maxDescriptionBytes = 980
)

// offerExtensions makes the tools those that are approved now. If the fleet cannot say, they stay as they are.
func (s *server) offerExtensions(ctx context.Context, offered *offer) {
	wanted := map[string]string{} // descriptions, by tool
	if offered.any(func(p *wire.Profile) bool { return p.Extensions }) {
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
				wanted[extensionPrefix+b.Name] = describeExtension(b)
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
			extension := &sdk.Tool{Name: tool, Description: description, InputSchema: invokeSchema, Annotations: runs()}
			addTool(s, extension, func(ctx context.Context, c *call, in invokeArgs) (outcome, error) {
				return invoke(ctx, c, strings.TrimPrefix(tool, extensionPrefix), in)
			})
		}
	}
	s.extensions = wanted
}

func describeExtension(b wire.ExtensionInfo) string {
	return cut(fmt.Appendf(nil, "An extension that an agent built and a person approved. Its author says: %q", b.Description), maxDescriptionBytes)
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

// invokeSchema names one argument, since models' APIs refuse an object with none. It permits any others.
var invokeSchema = &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{
	inputArgument: {Type: "string", Description: "The extension's whole input, as JSON text."},
}}

// input takes the arguments as they came, since decoding rounds large numbers.
func (in invokeArgs) input(arguments []byte) ([]byte, error) {
	value, named := in[inputArgument]
	text, isText := value.(string)
	switch {
	case named && len(in) > 1:
		return nil, wire.Errorf(wire.CodeInvalidRequest, "%s is the extension's whole input, so it takes no other argument beside it", inputArgument)
	case len(in) == 0, named && (value == nil || value == ""):
		return []byte("{}"), nil
	case !named:
		return arguments, nil
	case isText:
		return []byte(text), nil
	}
	var raw map[string]json.RawMessage // the JSON itself has come in place of its text
	err := json.Unmarshal(arguments, &raw)
	return raw[inputArgument], err
}

func invoke(ctx context.Context, c *call, name string, in invokeArgs) (outcome, error) {
	p, err := c.locate(ctx, placeArgs{})
	if err != nil {
		return outcome{}, err
	}
	input, err := in.input(c.arguments)
	if err != nil {
		return outcome{}, err
	}
	return newOutcome(c.run(ctx, client.Invoke(name, input), c.options(p))), nil
}
