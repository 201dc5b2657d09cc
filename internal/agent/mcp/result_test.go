package mcp

import (
	"context"
	"encoding/json"
	"image"
	"slices"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A bare answer has no notices of its own.
type bare struct {
	N int `json:"n"`
}

func (bare) present() *sdk.CallToolResult { return text("bare") }

func wantNotices[Out answer](t *testing.T, out Out, want ...wire.NoticeCode) {
	t.Helper()
	result, err := resultOf(out, []wire.Notice{{Code: noticeUnknownArguments}})
	if err != nil {
		t.Fatal(err)
	}
	var whole any
	var part struct{ Notices []wire.Notice }
	for _, into := range []any{&whole, &part} {
		if err := json.Unmarshal(result.StructuredContent.(json.RawMessage), into); err != nil {
			t.Fatal(err)
		}
	}
	schema, err := withNotices(schemaOf[Out]()).Resolve(nil)
	if err == nil {
		err = schema.Validate(whole)
	}
	if err != nil || !slices.EqualFunc(part.Notices, want, func(n wire.Notice, code wire.NoticeCode) bool { return n.Code == code }) {
		t.Errorf("got %v, %v; want the notices %v, under the tool's schema", whole, err, want)
	}
}

func TestResult_HasTheCallsNoticesUnderItsSchema(t *testing.T) {
	t.Parallel()
	wantNotices(t, bare{}, noticeUnknownArguments)
	wantNotices(t, outcome{Notices: []wire.Notice{{Code: noticeNothingKept}}}, noticeNothingKept, noticeUnknownArguments)
}

func TestSuitHost_DropsOnlyTheStructuredFormThatWouldHideAnImage(t *testing.T) {
	t.Parallel()
	figure := imageContent(t, image.NewGray(image.Rect(0, 0, 1, 1)), "png")
	for _, c := range []struct {
		host    string
		content sdk.Content
		kept    bool
	}{{"claude-code", figure, false}, {"claude-code", &sdk.TextContent{}, true}, {"a program", figure, true}} {
		result := &sdk.CallToolResult{Content: []sdk.Content{c.content}, StructuredContent: bare{}}
		handle := suitHost(c.host)(func(context.Context, string, sdk.Request) (sdk.Result, error) { return result, nil })
		if _, err := handle(t.Context(), "tools/call", &sdk.CallToolRequest{}); err != nil || (result.StructuredContent != nil) != c.kept {
			t.Errorf("%s with a %T got %v, %v", c.host, c.content, result.StructuredContent, err)
		}
	}
}
