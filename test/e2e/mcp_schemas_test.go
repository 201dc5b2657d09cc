package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// A schemaNode is a tool's input schema, or one within it.
type schemaNode struct {
	tool   *sdk.Tool
	isRoot bool
	keys   map[string]any
}

func (n schemaNode) properties() map[string]any {
	properties, _ := n.keys["properties"].(map[string]any)
	return properties
}

func (n schemaNode) hasAny(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return n.keys[key] != nil })
}

func (n schemaNode) propertiesMatch(pattern string) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(n.properties())), func(name string) bool { return !matchesPattern(pattern, name) })
}

func matchesPattern(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }

// geminiKeywords are the fields of its Schema message.
var geminiKeywords = strings.Fields(`type format title description nullable default items minItems maxItems enum properties required
	minProperties maxProperties minimum maximum minLength maxLength pattern example`)

// schemaRules are what model APIs ask of a function outside their strict modes. One tool that breaks one fails the whole request.
// Where the source is an issue, the rule is the API's own refusal, which is quoted there. Each rule has a tool that breaks it.
var schemaRules = []struct {
	rule, source string
	holds        func(schemaNode) bool
	broken       string
}{
	{
		"OpenAI: a name is 1 to 64 letters, digits, _ and -", "github.com/openai/openai-python, src/openai/types/shared_params/function_definition.py",
		func(n schemaNode) bool { return matchesPattern(`^[a-zA-Z0-9_-]{1,64}$`, n.tool.Name) },
		`{"name": "` + strings.Repeat("a", 65) + `"}`,
	},
	{
		"OpenAI: a description has at most 1024 characters, on some deployments", "github.com/rusiaaman/wcgw/issues/51",
		func(n schemaNode) bool { return utf8.RuneCountInString(n.tool.Description) <= 1024 },
		`{"description": "` + strings.Repeat("a", 1025) + `"}`,
	},
	{
		"OpenAI: the root is an object, with no oneOf, anyOf, allOf, enum or not", "github.com/langchain-ai/langchainjs/issues/9804",
		func(n schemaNode) bool {
			return !n.isRoot || n.keys["type"] == "object" && !n.hasAny("oneOf", "anyOf", "allOf", "enum", "not")
		},
		`{"inputSchema": {"type": "string"}}`,
	},
	{
		"OpenAI: an object has properties", "github.com/spring-projects/spring-ai/issues/4776",
		func(n schemaNode) bool { return n.keys["type"] != "object" || n.hasAny("properties") },
		`{"inputSchema": {"type": "object", "additionalProperties": true}}`,
	},
	{
		"OpenAI: an array has items", "github.com/sigoden/aichat/pull/1049",
		func(n schemaNode) bool { return n.keys["type"] != "array" || n.hasAny("items") },
		`{"inputSchema": {"type": "object", "properties": {"a": {"type": "array", "items": {"type": "array"}}}}}`,
	},
	{
		"Anthropic: a name is 1 to 128 letters, digits, _ and -", "platform.claude.com/docs/agents-and-tools/tool-use/define-tools",
		func(n schemaNode) bool { return matchesPattern(`^[a-zA-Z0-9_-]{1,128}$`, n.tool.Name) },
		`{"name": "a.b"}`,
	},
	{
		"Anthropic: the root has no oneOf, allOf or anyOf", "github.com/anthropics/claude-code/issues/27337",
		func(n schemaNode) bool { return !n.isRoot || !n.hasAny("oneOf", "allOf", "anyOf") },
		`{"inputSchema": {"type": "object", "anyOf": [{"required": ["a"]}]}}`,
	},
	{
		"Anthropic: a property's name is 1 to 64 letters, digits, _, . and -", "github.com/ComposioHQ/composio/issues/3500",
		func(n schemaNode) bool { return n.propertiesMatch(`^[a-zA-Z0-9_.-]{1,64}$`) },
		`{"inputSchema": {"type": "object", "properties": {"$top": {"type": "string"}}}}`,
	},
	{
		"Gemini: a name starts with a letter or _, and has at most 64 characters", "firebase.google.com/docs/reference/js/ai.functiondeclaration",
		func(n schemaNode) bool { return matchesPattern(`^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`, n.tool.Name) },
		`{"name": "1st"}`,
	},
	{
		"Gemini: a parameter's name is like that, with no -", "the reference of Vertex AI's FunctionDeclaration, under parameters",
		func(n schemaNode) bool { return n.propertiesMatch(`^[a-zA-Z_][a-zA-Z0-9_]{0,63}$`) },
		`{"inputSchema": {"type": "object", "properties": {"a-b": {"type": "string"}}}}`,
	},
	{
		"Gemini: a schema has only the keywords of its subset of OpenAPI", "github.com/googleapis/googleapis, google/cloud/aiplatform/v1/openapi.proto",
		func(n schemaNode) bool {
			return !slices.ContainsFunc(slices.Collect(maps.Keys(n.keys)), func(key string) bool { return !slices.Contains(geminiKeywords, key) })
		},
		`{"inputSchema": {"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": false}}`,
	},
	{
		"Gemini: a schema has one type, which is not null", "github.com/googleapis/googleapis, google/cloud/aiplatform/v1/openapi.proto",
		func(n schemaNode) bool {
			name, _ := n.keys["type"].(string)
			return slices.Contains([]string{"string", "number", "integer", "boolean", "array", "object"}, name)
		},
		`{"inputSchema": {"type": "object", "properties": {"a": {"type": ["null", "string"]}}}}`,
	},
	{
		"Gemini: an object has at least one property", "github.com/MarkusPfundstein/mcp-obsidian/issues/21",
		func(n schemaNode) bool { return n.keys["type"] != "object" || len(n.properties()) > 0 },
		`{"inputSchema": {"type": "object", "properties": {"env": {"type": "object", "properties": {}}}}}`,
	},
	{
		"Gemini: only an object has properties or required", "github.com/anomalyco/opencode/issues/11889",
		func(n schemaNode) bool { return n.keys["type"] == "object" || !n.hasAny("properties", "required") },
		`{"inputSchema": {"type": "object", "properties": {"a": {"type": "string", "required": ["b"]}}}}`,
	},
}

// schemaFaults lists the rules that a tool breaks, as a client decoded it.
func schemaFaults(tool *sdk.Tool) (faults []string) {
	var visit func(where string, schema any)
	visit = func(where string, schema any) {
		keys, _ := schema.(map[string]any)
		node := schemaNode{tool, where == "", keys}
		for _, r := range schemaRules {
			if !r.holds(node) {
				faults = append(faults, fmt.Sprintf("%s%s breaks the rule of %s (%s)", tool.Name, where, r.rule, r.source))
			}
		}
		for name, property := range node.properties() {
			visit(where+"."+name, property)
		}
		if node.hasAny("items") {
			visit(where+"[]", keys["items"])
		}
	}
	visit("", tool.InputSchema)
	return faults
}

// wantPortableSchemas checks all of the model's tools, among which must be those that are named.
func (m model) wantPortableSchemas(names ...string) {
	m.t.Helper()
	tools := m.tools()
	wantContains(m.t, strings.Join(slices.Collect(maps.Keys(tools)), " "), names...)
	for _, tool := range tools {
		for _, fault := range schemaFaults(tool) {
			m.t.Error(fault)
		}
	}
}

func TestMCP_EachSchemaRuleFindsItsFault(t *testing.T) {
	t.Parallel()
	const sound = `{"name": "a", "inputSchema": {"type": "object", "properties": {"a": {"type": "string"}}}}`
	wantEqual(t, "the faults of a sound tool", schemaFaults(parse[*sdk.Tool](t, sound)), nil)
	for _, r := range schemaRules {
		tool := parse[*sdk.Tool](t, sound)
		check(t, json.Unmarshal([]byte(r.broken), tool))
		wantContains(t, strings.Join(schemaFaults(tool), "\n"), r.rule)
	}
}
