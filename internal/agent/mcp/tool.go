package mcp

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/wire"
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
	// notices are about the call itself, and are added to whatever it answers.
	notices []wire.Notice
}

// An answer is a tool's structured result, which also has a form for reading.
// A host may show the model either, so each must say all that the model needs.
type answer interface{ present() *sdk.CallToolResult }

// A handler does a tool's work. Its context ends when the call has taken too long.
type handler[In any, Out answer] = func(context.Context, *call, In) (Out, error)

// addTool offers a tool whose schemas come from its types. An error from handle becomes a tool error.
// If In is a map, the tool takes any arguments, and may bring its own input schema.
func addTool[In any, Out answer](s *server, tool *sdk.Tool, handle handler[In, Out]) {
	if tool.InputSchema == nil {
		tool.InputSchema = schemaOf[In]()
	}
	tool.OutputSchema, tool.Annotations.Title = withNotices(schemaOf[Out]()), tool.Title
	s.protocol.AddTool(tool, func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		c := &call{server: s, began: time.Now(), arguments: request.Params.Arguments, progress: startProgress(ctx, request)}
		defer c.progress.stop()
		out, err := serve(ctx, c, handle)
		if err != nil {
			return appendNotices(failed(err), c.notices), nil
		}
		return resultOf(out, c.notices)
	})
}

func serve[In any, Out answer](ctx context.Context, c *call, handle handler[In, Out]) (out Out, err error) {
	ctx, stop := context.WithTimeout(ctx, max(c.Wait, minCallTimeout))
	defer stop()
	in, err := inputOf[In](ctx, c)
	if err != nil {
		return out, err
	}
	connected, err := c.fleet.client(ctx)
	if err != nil {
		return out, err
	}
	c.caller = api.Caller{Client: connected, User: c.User, Groups: c.Groups}
	out, err = handle(ctx, c, in)
	if job, isJob := any(&out).(interface{ conclude(context.Context, *call) }); isJob && err == nil {
		job.conclude(ctx, c)
	}
	return out, err
}

func inputOf[In any](ctx context.Context, c *call) (in In, err error) {
	if reflect.TypeFor[In]().Kind() == reflect.Map {
		if len(c.arguments) > 0 && json.Unmarshal(c.arguments, &in) != nil {
			return in, errArguments("the arguments must be an object")
		}
		return in, nil
	}
	args, notices, err := readArguments[In](c.arguments)
	if err != nil {
		return in, err
	}
	c.notices = notices
	if err := c.useFleetNames(ctx, args); err != nil {
		return in, err
	}
	err = args.decode(&in)
	return in, err
}

// schemas are derived once, since a gateway makes a server for each request.
var schemas sync.Map // by reflect.Type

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
