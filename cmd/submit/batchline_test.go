package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"strings"
	"testing"
)

func TestParseLine_RefusesARepeatedKeyAndAnEmptyName(t *testing.T) {
	for text, want := range map[string]string{
		`{"op":"run","command":"a","command":"b"}`:            `the key "command" appears twice`,
		`{"op":"run","command":"a","env":{"K":"1","K":"2"}}`:  `the key "K" appears twice`,
		`{"op":"run","command":"a","env":{"op":"1","K":"2"}}`: "",
		`{"op":"run","command":"a","user": ""}`:               `"user" is empty; give it a value, or leave it out`,
		`{"op":"destroy","session":""}`:                       `"session" is empty; give it a value, or leave it out`,
		`{"op":"run","command":"a","stdin":"","user":null}`:   "",
		`{"op":"run","command":"a","env":null}`:               "",
	} {
		got := ""
		if err := parseLine([]byte(text), 1, &batchCommand{}).err; err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gives the error %q, want %q", text, got, want)
		}
	}
}

// FuzzParseLine requires that a line means what any reader of JSON would see in it, and never leaves --user.
func FuzzParseLine(f *testing.F) {
	for _, seed := range []string{
		`{"id":"a","op":"run","command":"echo hi","session":"s1","timeout":"5s","start_within":1.5,"env":{"K":"v"}}` + "\r\n{}",
		`{"op":"code","language":"python","code":"print(1)","stdin_base64":"aW4=","user":"ann"}`,
		`{"op":"put","path":"f","content":"","mode":"755","groups":["g"]}`,
		`{"op":"ls","session":"a","\u017fession":"b","timeout":1e300}`,
		`{"op":"install","packages":["a"],"user":"bob"}`,
	} {
		f.Add(seed)
	}
	defaults := &batchCommand{Session: "default"}
	defaults.User = "ann"
	f.Fuzz(func(t *testing.T, input string) {
		text, _ := readLine(bufio.NewReaderSize(strings.NewReader(input), 16))
		if first, _, _ := strings.Cut(input, "\n"); string(text) != strings.TrimSuffix(first, "\r") {
			t.Fatalf("readLine = %q, want %q", text, first)
		}
		l := parseLine(text, 1, defaults)
		if l.err != nil {
			return
		}
		var plain map[string]any
		if err := json.Unmarshal(text, &plain); err != nil {
			t.Fatalf("accepted what is no JSON object: %v", err)
		}
		field := func(key string) string { text, _ := plain[key].(string); return text }
		o := l.options
		if o.ID != field("id") || o.Session != cmp.Or(field("session"), "default") || o.Profile != field("profile") || o.Cwd != field("cwd") {
			t.Errorf("options = %+v, want those of %v", o, plain)
		}
		if o.User != "ann" || cmp.Or(field("user"), "ann") != "ann" || o.Groups != nil || plain["groups"] != nil {
			t.Errorf("%v is accepted for %q of %q, want only ann's lines", plain, o.User, o.Groups)
		}
		if o.Timeout < 0 || o.StartWithin < 0 || plain["timeout"] != nil && o.Timeout == 0 {
			t.Errorf("%v has the timeout %v and the deadline %v", plain, o.Timeout, o.StartWithin)
		}
	})
}
