package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const noticesKey = "notices"

// resultOf gives an answer in both forms, each with the call's notices.
func resultOf(out answer, notices []wire.Notice) (*sdk.CallToolResult, error) {
	result := out.present()
	notices = slices.Concat(notices, fitImages(result))
	structured, err := json.Marshal(out)
	if err == nil && len(notices) > 0 {
		structured, err = mergeNotices(structured, notices)
	}
	result.StructuredContent = json.RawMessage(structured)
	return appendNotices(result, notices), err
}

// withNotices returns a copy of an answer's schema that has room for the call's notices.
func withNotices(schema *jsonschema.Schema) *jsonschema.Schema {
	wider := *schema
	wider.Properties = map[string]*jsonschema.Schema{noticesKey: schemaOf[[]wire.Notice]()}
	maps.Copy(wider.Properties, schema.Properties)
	return &wider
}

func mergeNotices(structured []byte, notices []wire.Notice) ([]byte, error) {
	var fields map[string]json.RawMessage
	var own struct {
		Notices []wire.Notice `json:"notices"`
	}
	err := cmp.Or(json.Unmarshal(structured, &fields), json.Unmarshal(structured, &own))
	if err != nil {
		return nil, err
	}
	fields[noticesKey], err = json.Marshal(slices.Concat(own.Notices, notices))
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func appendNotices(result *sdk.CallToolResult, notices []wire.Notice) *sdk.CallToolResult {
	for _, notice := range notices {
		result.Content = append(result.Content, &sdk.TextContent{Text: fmt.Sprintf("[notice: %s]\n%s", notice.Code, notice.Message)})
	}
	return result
}

// HidesImages reports whether a host, named as at its handshake, has versions that show the
// model a result's structured form in place of all its content. MCP gives a host no way to say so.
func HidesImages(host string) bool {
	return host == "codex-mcp-client" || host == "claude-code" || host == "opencode"
}

// suitHost leaves the structured form out of a result with images, if the host would hide those behind it.
// Such a host is shown no output schemas, since a tool that has one must always give that form.
func suitHost(knownHost string) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			result, err := next(ctx, method, request)
			if err != nil || !HidesImages(cmp.Or(hostOf(request), knownHost)) {
				return result, err
			}
			switch r := result.(type) {
			case *sdk.ListToolsResult:
				for i, tool := range r.Tools {
					r.Tools[i] = new(*tool)
					r.Tools[i].OutputSchema = nil
				}
			case *sdk.CallToolResult:
				if slices.ContainsFunc(r.Content, isImage) {
					r.StructuredContent = nil
				}
			}
			return result, nil
		}
	}
}

func hostOf(request sdk.Request) string {
	if r, ok := request.(interface{ ClientInfo() *sdk.Implementation }); ok && r.ClientInfo() != nil {
		return r.ClientInfo().Name
	}
	return ""
}
