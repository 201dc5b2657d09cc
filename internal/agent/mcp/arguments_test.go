package mcp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type sampleArgs struct {
	Command  string            `json:"command"`
	Cwd      string            `json:"cwd,omitempty"`
	Timeout  float64           `json:"timeout_seconds,omitempty"`
	Line     int               `json:"start_line,omitempty"`
	All      bool              `json:"replace_all,omitempty"`
	Packages []string          `json:"packages,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Own      json.RawMessage   `json:"own_rules,omitempty"`
	Session  string            `json:"sandbox_session_id,omitempty"`
}

func readSample(given string) (canonical, notice string, err error) {
	args, notices, err := readArguments[sampleArgs]([]byte(given))
	if err != nil {
		return "", "", err
	}
	var in sampleArgs
	if err := args.decode(&in); err != nil {
		return "", "", err
	}
	for _, n := range notices {
		notice += n.Message
	}
	encoded, err := json.Marshal(in)
	return string(encoded), notice, err
}

func TestArguments_WithAPlainMeaningAreTaken(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		`"timeout_seconds": null, "cwd": null, "packages": null, "env": null, "timeout": null`: ``,
		`"timeout_seconds": "", "packages": "null"`:                                            ``,

		`"timeout_seconds": " 20.5"`:     `,"timeout_seconds":20.5`,
		`"start_line": "3"`:              `,"start_line":3`,
		`"start_line": 3.0`:              `,"start_line":3`,
		`"replace_all": "True"`:          `,"replace_all":true`,
		`"replace_all": "false"`:         ``,
		`"cwd": "null"`:                  `,"cwd":"null"`,
		`"cwd": " [1] "`:                 `,"cwd":" [1] "`,
		`"cwd": 1.10`:                    `,"cwd":"1.10"`,
		`"packages": "requests[socks]"`:  `,"packages":["requests[socks]"]`,
		`"packages": "[\"a,b\", \"c\"]"`: `,"packages":["a,b","c"]`,
		`"env": "{\"PORT\": 80}"`:        `,"env":{"PORT":"80"}`,
		`"own_rules": {"a": 1}`:          `,"own_rules":{"a":1}`,
	} {
		got, notice, err := readSample(`{"command": "", ` + given + `}`)
		if want = `{"command":""` + want + `}`; got != want || notice != "" || err != nil {
			t.Errorf("%s gave %s, %q, %v; want %s", given, got, notice, err, want)
		}
	}
	if got, _, err := readSample(`"{\"command\": \"ls\"}"`); got != `{"command":"ls"}` {
		t.Errorf("arguments in a string gave %s, %v", got, err)
	}
}

func TestArguments_ThatAreUnknownGetANotice(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"toolCallId", "description", "explanation", "id", "_meta", "command_description", "", "日本"} {
		got, notice, err := readSample(`{"command": "ls", "` + key + `": "x"}`)
		if got != `{"command":"ls"}` || !strings.Contains(notice, `"`+key+`"`) {
			t.Errorf("%q gave %s, %q, %v; want it ignored and named", key, got, notice, err)
		}
	}
}

func TestArguments_InDoubtAreRefused(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		`"Command": "rm"`:       `mean "command"`,
		`"comand": "rm"`:        `mean "command"`,
		`"cmd": "rm"`:           `mean "command"`,
		`"cdw": "a"`:            `mean "cwd"`,
		`"workdir": "a"`:        `mean "cwd"`,
		`"timeout": 1`:          `mean "timeout_seconds"`,
		`"timout": 1`:           `mean "timeout_seconds"`,
		`"timeoutMs": 1`:        `mean "timeout_seconds"`,
		`"timeoutSeconds": 1`:   `mean "timeout_seconds"`,
		`"sessionId": "a"`:      `mean "sandbox_session_id"`,
		`"package": "a"`:        `mean "packages"`,
		`"env_vars": {"A": ""}`: `mean "env"`,

		`"user": "ann"`:             `mean something else`,
		`"dryRun": true`:            `mean something else`,
		`"as": "root"`:              `mean something else`,
		`"stdin": "y"`:              `mean something else`,
		`"command": null`:           `"command" is missing`,
		`"command": ["ls", "-l"]`:   `must be a string`,
		`"timeout_seconds": "20ms"`: `must be a number`,
		`"timeout_seconds": "NaN"`:  `must be a number`,
		`"timeout_seconds": true`:   `must be a number`,
		`"start_line": 1.5`:         `whole number`,
		`"start_line": 1e30`:        `whole number`,
		`"replace_all": "maybe"`:    `true or false`,
		`"packages": "a b"`:         `must be a list`,
		`"packages": "a,b"`:         `must be a list`,
		`"packages": "['a']"`:       `must be a list`,
		`"packages": ["a", null]`:   `each item must be a string`,
		`"env": {"A": null}`:        `each value must be a string`,
		`"env": "A=1"`:              `must be an object`,
	} {
		if got, _, err := readSample(`{"command": "ls", ` + given + `}`); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %s, %v; want an error with %s", given, got, err, want)
		}
	}
}

func TestArguments_ThatAskToAppendDoNotOverwrite(t *testing.T) {
	t.Parallel()
	for _, given := range []string{`"append": true`, `"mode": "append"`} {
		if _, _, err := readArguments[writeArgs]([]byte(`{"path": "log", "content": "x", ` + given + `}`)); err == nil {
			t.Errorf("a write with %s was taken", given)
		}
	}
}

func TestArguments_ThatMayNameASessionDoNotDestroyTheDefault(t *testing.T) {
	t.Parallel()
	// A call that is let through finds no fleet.
	fleet := NewFleet(func() (*client.Client, error) { return nil, wire.Errorf(wire.CodeFleetUnavailable, "down") })
	for given, want := range map[string]wire.Code{
		`{"id": "other"}`:   wire.CodeInvalidRequest,
		`{"name": "other"}`: wire.CodeInvalidRequest,
		`{}`:                wire.CodeFleetUnavailable,

		`{"sandbox_session_id": "other", "toolCallId": "7"}`: wire.CodeFleetUnavailable,
	} {
		c := &call{server: &server{fleet: fleet}, arguments: []byte(given)}
		in, err := inputOf[placeArgs](t.Context(), c)
		if err == nil {
			_, err = destroySession(t.Context(), c, in)
		}
		if wire.CodeOf(err) != want {
			t.Errorf("%s gave %v, want %s", given, err, want)
		}
	}
}

// FuzzArguments requires that the canonical form means the same when it is read again.
func FuzzArguments(f *testing.F) {
	f.Add(`{"command": 1, "start_line": "2", "packages": "[\"a\"]", "env": "{\"A\": true}", "x": []}`)
	f.Fuzz(func(t *testing.T, given string) {
		canonical, _, err := readSample(given)
		if err != nil {
			return
		}
		if again, notice, err := readSample(canonical); again != canonical || notice != "" {
			t.Errorf("%s gave %s, %q, %v", canonical, again, notice, err)
		}
	})
}

func TestFleetName(t *testing.T) {
	t.Parallel()
	usual := []string{"bash", "node", "python"}
	for _, c := range []struct {
		given   string
		offered []string
		want    string
	}{
		{"Python3", usual, "python"},
		{" JavaScript", usual, "node"},
		{"sh", usual, "bash"},
		{"js", nil, "node"},
		{"Cobol", usual, "cobol"},
		{"sh", []string{"bash", "sh"}, "sh"},
		{"js", []string{"javascript"}, "javascript"},
	} {
		if got := fleetName(c.given, languageNames, c.offered); got != c.want {
			t.Errorf("%q among %v = %q, want %q", c.given, c.offered, got, c.want)
		}
	}
}
