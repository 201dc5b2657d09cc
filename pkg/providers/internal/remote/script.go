package remote

import (
	"bytes"
	"compress/zlib"
	"embed"
	"encoding/base64"
	"strings"
	"sync"
)

//go:embed helper/*.py
var helper embed.FS

func source(module string) string {
	text, err := helper.ReadFile("helper/" + module + ".py")
	if err != nil {
		panic(err)
	}
	return string(text)
}

// loader makes a module of each part of its first argument, and gives its second to the last of them.
const loader = `import binascii, sys, zlib
for part in zlib.decompress(binascii.a2b_base64(sys.argv[1])).decode().split("\0"):
    name, _, source = part.partition("\n")
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.main(sys.argv[2])`

// pythonFlags keep what jobs have installed or set away from the helper.
var pythonFlags = []string{"-I", "-S", "-X", "utf8"}

var scriptStart = sync.OnceValue(func() string {
	var parts []string
	for _, module := range []string{"spool", "tree", "script", "supervisor", "calls"} {
		parts = append(parts, module+"\n"+source(module))
	}
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write([]byte(strings.Join(parts, "\x00"))) // a Buffer takes all
	_ = w.Close()
	return "exec python3 " + strings.Join(pythonFlags, " ") + " -c " + quote(loader) + " " + quote(base64.StdEncoding.EncodeToString(packed.Bytes()))
})

// script is the only shell text that a Machine is ever given.
func script(argument string) string { return scriptStart() + " " + quote(argument) }

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
