package extension

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func sized(s string) string { return string([]byte{byte(len(s))}) + s }

// module is a command that does nothing, with the given sections in the places of its imports and its code.
func module(imports, code string) string {
	return "\x00asm\x01\x00\x00\x00" + "\x01" + sized("\x01\x60\x00\x00") + imports + "\x03" + sized("\x01\x00") + "\x05" + sized("\x01\x00\x01") +
		"\x07" + sized("\x02"+sized("_start")+"\x00\x00"+sized("memory")+"\x02\x00") + "\x0a" + sized("\x01"+sized(code))
}

func importing(from, name, kind string) string {
	return module("\x02"+sized("\x01"+sized(from)+sized(name)+kind), empty)
}

const empty = "\x00\x0b"

var modules = map[string]struct{ bytes, refusal string }{
	"the smallest":       {module("", empty), ""},
	"WASI":               {importing(wasiModule, "fd_write", "\x00\x00"), ""},
	"the host":           {importing(hostModule, "invoke", "\x00\x00"), ""},
	"an unknown import":  {importing("env", "system", "\x00\x00"), `"system" from "env"`},
	"an unknown of WASI": {importing(wasiModule, "sock_open", "\x00\x00"), `"sock_open"`},
	"an imported memory": {importing(hostModule, "invoke", "\x02\x00\x01"), "imports"},
	"native":             {"\x7fELF\x02\x01\x01\x00", "run it in the sandbox"},
	"a component":        {"\x00asm\x0d\x00\x01\x00", "component"},
	"nothing":            {"", "not a WebAssembly module"},
	"no command":         {"\x00asm\x01\x00\x00\x00", "_start"},
	"cut short":          {module("", empty)[:30], "cut short"},
	"a section twice":    {module("\x01"+sized("\x00"), empty), "repeated"},
	"billions of locals": {module("", "\x01\xff\xff\xff\xff\x0f\x7e\x0b"), "locals"},
	"billions of bytes":  {module("", empty) + "\x0b" + sized("\x01\x01\xff\xff\xff\xff\x0f"), "malformed"},
	"billions of items":  {module("\x02"+sized("\xff\xff\xff\xff\x0f"), empty), "malformed"},
}

func TestValidate_SaysWhatIsWrong(t *testing.T) {
	for name, m := range modules {
		err := Validate([]byte(m.bytes))
		if (err == nil) != (m.refusal == "") || err != nil && !strings.Contains(err.Error(), m.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, m.refusal)
		}
	}
}

func FuzzValidate(f *testing.F) {
	for _, m := range modules {
		f.Add([]byte(m.bytes))
	}
	f.Fuzz(func(t *testing.T, module []byte) {
		if err := Validate(module); err == nil {
			if err := Validate(interruptible(module)); err != nil {
				t.Errorf("the rewritten module is refused: %v", err)
			}
		} else if wire.CodeOf(err) != wire.CodeInvalidRequest {
			t.Errorf("the refusal %v has no code", err)
		}
	})
}
