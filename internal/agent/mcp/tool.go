package mcp

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
)

// minCallTimeout keeps a short Config.Wait from failing what cannot be left pending, such as reading a file.
const minCallTimeout = 15 * time.Second

// A call is one use of a tool.
type call struct {
	*server
	caller    api.Caller
	progress  *progress
	began     time.Time
	arguments []byte // as they came
}

// An answer is a tool's structured result, which also has a form for reading.
type answer interface{ present() *sdk.CallToolResult }

// addTool offers a tool whose schemas come from its types. An error from
// handle becomes a tool error. Its context ends when the call has taken too long.
func addTool[In any, Out answer](s *server, tool *sdk.Tool, handle func(context.Context, *call, In) (Out, error)) {
	tool.InputSchema, tool.OutputSchema, tool.Annotations.Title = schemaOf[In](), schemaOf[Out](), tool.Title
	sdk.AddTool(s.protocol, tool, func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		c := &call{server: s, began: time.Now(), arguments: request.Params.Arguments, progress: startProgress(ctx, request)}
		defer c.progress.stop()
		ctx, stop := context.WithTimeout(ctx, max(s.Wait, minCallTimeout))
		defer stop()
		connected, err := s.fleet.client(ctx)
		if err != nil {
			return failed(err), nil, nil
		}
		c.caller = api.Caller{Client: connected, User: s.User, Groups: s.Groups}
		out, err := handle(ctx, c, in)
		if err != nil {
			return failed(err), nil, nil
		}
		return out.present(), out, nil
	})
}

// Schemas are derived once, since a gateway makes a server for each request.
var (
	schemas         sync.Map // by reflect.Type
	resolvedSchemas = sdk.NewSchemaCache()
)

func schemaOf[T any]() *jsonschema.Schema {
	if known, ok := schemas.Load(reflect.TypeFor[T]()); ok {
		return known.(*jsonschema.Schema)
	}
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err) // the types are our own
	}
	simplify(schema)
	known, _ := schemas.LoadOrStore(reflect.TypeFor[T](), schema)
	return known.(*jsonschema.Schema)
}

// simplify drops the "or null" of pointers and slices: some models' APIs refuse a list of types.
func simplify(schema *jsonschema.Schema) {
	if types := slices.DeleteFunc(slices.Clone(schema.Types), func(t string) bool { return t == "null" }); len(types) == 1 {
		schema.Type, schema.Types = types[0], nil
	}
	for _, property := range schema.Properties {
		simplify(property)
	}
	if schema.Items != nil {
		simplify(schema.Items)
	}
}

// The kinds of tool. One that runs programs may do anything that its profile permits.
func runs() *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(true)}
}

func reads() *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
}

func overwrites() *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(true), OpenWorldHint: new(false)}
}

func text(s string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: s}}}
}
