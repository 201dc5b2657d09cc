package api

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestDecode_RefusesARepeatedKeyAndAnEmptyName(t *testing.T) {
	t.Parallel()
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
		if err := new(Request).Decode([]byte(text)); err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gives the error %q, want %q", text, got, want)
		}
	}
}

func TestRequest_EachOperationTakesItsDocumentedKeys(t *testing.T) {
	t.Parallel()
	const common = " id op profile session user groups timeout start_within detach retry_safe"
	documented := map[wire.Op]string{
		wire.OpRun:     "command argv env cwd stdin stdin_base64 background context",
		wire.OpCode:    "language code env cwd stdin stdin_base64 background context",
		wire.OpInstall: "ecosystem packages dry_run",
		wire.OpPut:     "path local content content_base64 mode exclude delete",
		wire.OpGet:     "path local exclude delete force",
		wire.OpList:    "path", wire.OpStat: "path", wire.OpMkdir: "path", wire.OpRemove: "path",
		wire.OpEdit:       "path old_text new_text replace_all",
		wire.OpMove:       "path to",
		wire.OpDestroy:    "purge force",
		wire.OpCredential: "credential value for remove",
		wire.OpSnapshot:   "name shared keep", wire.OpFork: "name shared keep into", wire.OpImport: "local name shared keep",
		wire.OpRestore: "snapshot", wire.OpRemoveSnapshot: "snapshot", wire.OpExport: "local snapshot", wire.OpSnapshots: "",
	}
	for _, op := range wire.Ops() {
		own, offered := documented[op]
		common := common
		if slices.Contains(wire.SandboxOps(), op) || op == wire.OpEdit {
			common = strings.Replace(common, "groups", "groups image as from mounts", 1)
		} else if op == wire.OpFork {
			common = strings.Replace(common, "groups", "groups mounts", 1)
		}
		if offered && !slices.Equal(keysOf[op], strings.Fields(own+common)) {
			t.Errorf("%s takes %q, want %q", op, keysOf[op], own+common)
		}
		_, err := (&Request{Op: op, Local: "f", NewText: new(""), Into: []string{"a"}, Credential: "git", Remove: true}).action()
		if _, decodes := keysOf[op]; decodes != offered || (err == nil) != offered {
			t.Errorf("%s decodes: %v, and its action gives %v; want both only if it is documented", op, decodes, err)
		}
	}
}

// A field that nothing passes on would be accepted and ignored.
func TestRequest_EachKeyHasAnEffect(t *testing.T) {
	t.Parallel()
	prepared := func(r Request) []any {
		action, o, err := Caller{}.Prepare(&r)
		return []any{action, o, err}
	}
	for op, keys := range keysOf {
		for field := range reflect.TypeFor[Request]().Fields() {
			key := field.Tag.Get("json")
			if key == "op" || op == wire.OpFork || op == opBuild || // each is a Call, which test/e2e makes
				!slices.Contains(keys, key) {
				continue
			}
			plain := Request{Op: op}
			if op == wire.OpPut {
				plain.Content = new("content")
			}
			if op == wire.OpEdit && key != "new_text" {
				plain.NewText = new("")
			}
			if op == wire.OpCredential {
				plain.Credential, plain.Remove = "git", key == "credential"
			}
			if key != "local" && (op == wire.OpImport || op == wire.OpExport) {
				plain.Local = "f"
			}
			if key == "for" {
				plain.Value = new("token")
			}
			changed := plain
			for _, value := range []string{`"7"`, `true`, `["a:/b"]`, `{"a":"b"}`, `"YQ=="`} {
				trial := plain
				trial.Content = nil // or the decoder would write through it
				if json.Unmarshal([]byte(`{"`+key+`":`+value+`}`), &trial) == nil {
					trial.Content = cmp.Or(trial.Content, plain.Content)
					changed = trial
					break
				}
			}
			if reflect.DeepEqual(prepared(changed), prepared(plain)) {
				t.Errorf("%s ignores the key %q", op, key)
			}
		}
	}
}

// FuzzDecode requires that a request means what any reader of JSON would see in it, and never leaves the caller's user.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		`{"id":"a","op":"run","command":"echo hi","session":"s1","timeout":"5s","start_within":1.5,"env":{"K":"v"}}`,
		`{"op":"code","language":"python","code":"print(1)","stdin_base64":"aW4=","user":"ann"}`,
		`{"op":"put","path":"f","content":"","mode":"755","groups":["g"]}`,
		`{"op":"ls","session":"a","\u017fession":"b","timeout":1e300}`,
		`{"op":"install","packages":["a"],"user":"bob"}`,
		`{"op":"fork","into":["a"],"mounts":["corpus:/data"],"keep":"30d"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		r := &Request{Session: "default"}
		if r.Decode(text) != nil {
			return
		}
		_, o, err := Caller{User: "ann"}.Prepare(r)
		if err != nil {
			return
		}
		var plain map[string]any
		if err := json.Unmarshal(text, &plain); err != nil {
			t.Fatalf("accepted what is no JSON object: %v", err)
		}
		field := func(key string) string { text, _ := plain[key].(string); return text }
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
