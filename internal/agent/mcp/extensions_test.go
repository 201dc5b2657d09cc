package mcp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestInvokeArgs_GiveTheInputExactly(t *testing.T) {
	t.Parallel()
	const large = `{"n":12345678901234567890}`
	for arguments, want := range map[string]string{
		`{}`: `{}`, `{"input_json":null}`: `{}`, large: large, `{"input_json":"[1, 2]"}`: `[1, 2]`, `{"input_json":` + large + `}`: large,
		`{"input_json":"{}","n":1}`: "",
	} {
		var in invokeArgs
		if err := json.Unmarshal([]byte(arguments), &in); err != nil {
			t.Fatal(err)
		}
		got, err := in.input([]byte(arguments))
		if string(got) != want || (err != nil) != (want == "") {
			t.Errorf("the input of %s = %s, %v; want %q", arguments, got, err, want)
		}
	}
}

func TestDescribeExtension_FitsEveryModelAPI(t *testing.T) {
	t.Parallel()
	if got := describeExtension(wire.ExtensionInfo{Description: strings.Repeat(`"`, 1024)}); len(got) > 1024 {
		t.Errorf("the description has %d bytes, want at most 1024", len(got))
	}
}
