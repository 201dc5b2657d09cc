package mcp

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// needs says what some profile must have for a tool to be listed. A key may also be an argument
// of one tool, as "tool.argument", or of all, as ".argument". What has no key is always listed.
var needs = map[string]func(*wire.Profile) bool{
	"run_code":                  runsCode,
	"run_code.context":          func(p *wire.Profile) bool { return slices.ContainsFunc(summaryOf(p).Languages, hasContexts(p)) },
	"run_command":               does(wire.OpRun),
	"run_command.context":       keepsShells,
	"install_packages":          func(p *wire.Profile) bool { return len(summaryOf(p).Ecosystems) > 0 },
	"read_sandbox_file":         doesOnFiles(wire.OpGet),
	"write_sandbox_file":        doesOnFiles(wire.OpPut),
	"edit_sandbox_file":         doesOnFiles(wire.OpEdit),
	"start_background_job":      runsInBackground,
	"list_background_jobs":      func(p *wire.Profile) bool { return runsInBackground(p) && p.Scope != wire.PerCall },
	"read_background_output":    does(wire.OpLogs),
	"write_background_input":    runsInBackground,
	"signal_background_job":     runsInBackground,
	"new_sandbox_session":       func(p *wire.Profile) bool { return hasSessions(p) && does(wire.OpMkdir)(p) },
	"new_sandbox_session.image": takesImages,
	"destroy_sandbox_session":   func(p *wire.Profile) bool { return p.Scope != wire.PerCall },
	"snapshot_sandbox":          takesSnapshots,
	"restore_sandbox":           takesSnapshots,
	".sandbox_session_id":       hasSessions,
}

func does(op wire.Op) func(*wire.Profile) bool {
	return func(p *wire.Profile) bool { return slices.Contains(p.Capabilities.Operations, op) }
}

func doesOnFiles(op wire.Op) func(*wire.Profile) bool {
	return func(p *wire.Profile) bool { return does(op)(p) && p.Scope != wire.PerCall }
}

func hasContexts(p *wire.Profile) func(language string) bool {
	return func(language string) bool { return slices.Contains(p.Capabilities.Contexts, language) }
}

func runsCode(p *wire.Profile) bool         { return len(summaryOf(p).Languages) > 0 }
func hasSessions(p *wire.Profile) bool      { return p.Scope == wire.PerSession }
func runsInBackground(p *wire.Profile) bool { return p.Capabilities.Background }
func keepsShells(p *wire.Profile) bool      { return hasContexts(p)(bash) && p.Scope != wire.PerCall }
func takesImages(p *wire.Profile) bool      { return hasSessions(p) && len(summaryOf(p).Images) > 0 }
func takesSnapshots(p *wire.Profile) bool   { return hasSessions(p) && p.Capabilities.Snapshots }

// unserved lists the tools and arguments that are of no use with these profiles, as needs names them. It is never nil.
func (o *offer) unserved() []string {
	keys := []string{}
	for key, has := range needs {
		if !o.any(has) {
			keys = append(keys, key)
		}
	}
	if len(o.profiles) == 0 || len(o.profiles) == 1 && o.profiles[0].Name == o.defaultProfile {
		keys = append(keys, ".profile")
	}
	slices.Sort(keys)
	return keys
}

// followFleet makes the instructions and the tools say what the fleet offers when they are asked for.
func (s *server) followFleet(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		call, isCall := request.GetParams().(*sdk.CallToolParamsRaw)
		switch {
		case isCall && call != nil && (call.Name == promoteTool || strings.HasPrefix(call.Name, extensionPrefix)):
		case method == "initialize", method == "server/discover", method == "tools/list":
		default:
			return next(ctx, method, request)
		}
		briefly, stop := context.WithTimeout(ctx, greetingTimeout)
		defer stop()
		offered, down := s.offer(briefly, "")
		if down != nil && isCall {
			return failed(down), nil
		}
		if down == nil {
			s.offerExtensions(briefly, offered)
		}
		result, err := next(ctx, method, request)
		if err != nil {
			return nil, err
		}
		switch r := result.(type) {
		case *sdk.InitializeResult:
			r.Instructions = s.instructions(offered, down)
		case *sdk.DiscoverResult:
			r.Instructions = s.instructions(offered, down)
		case *sdk.ListToolsResult:
			r.Tools = s.listed(r.Tools, offered)
		}
		return result, nil
	}
}

// offer asks what the fleet offers to this model, and tells the client if that outdates its list of tools.
func (s *server) offer(ctx context.Context, wantedProfile string) (*offer, error) {
	all, err := s.fleet.offer(ctx, wantedProfile)
	if err != nil {
		return nil, err
	}
	offered := s.narrow(all)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hidden != nil && !slices.Equal(s.hidden, offered.unserved()) {
		s.hidden = nil
		s.addProgramTools() // the SDK sends its notification only when a tool is added or removed
	}
	return offered, nil
}

// listed returns the tools as a model is shown them. With no offer, as while the fleet is down, it has them all.
// What is left out can still be called, and then gets a refusal that names the cause.
func (s *server) listed(tools []*sdk.Tool, offered *offer) []*sdk.Tool {
	hidden := []string{}
	if offered != nil {
		hidden = offered.unserved()
	}
	s.mu.Lock()
	s.hidden = hidden
	s.mu.Unlock()

	shown := []*sdk.Tool{}
	for _, tool := range tools {
		if !slices.Contains(hidden, tool.Name) {
			shown = append(shown, withoutArguments(*tool, hidden))
		}
	}
	return shown
}

// withoutArguments changes only copies, since all servers share the schemas.
func withoutArguments(tool sdk.Tool, hidden []string) *sdk.Tool {
	schema := *tool.InputSchema.(*jsonschema.Schema)
	_, namesTask := schema.Properties["task_id"]
	shown := maps.Clone(schema.Properties)
	maps.DeleteFunc(shown, func(name string, _ *jsonschema.Schema) bool {
		inTask := namesTask && (name == "sandbox_session_id" || name == "profile")
		return inTask || slices.Contains(hidden, "."+name) || slices.Contains(hidden, tool.Name+"."+name)
	})
	if len(shown) == 0 { // Gemini refuses an object with no properties
		shown["profile"] = schema.Properties["profile"]
	}
	schema.PropertyOrder = slices.DeleteFunc(slices.Clone(schema.PropertyOrder), func(name string) bool { return shown[name] == nil })
	schema.Properties, schema.AdditionalProperties = shown, nil // Gemini does not know that keyword
	tool.InputSchema = &schema
	return &tool
}
