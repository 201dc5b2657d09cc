package program

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed interpreter/*.py
var interpreterFiles embed.FS

// pythonInterpreter is the package in interpreter/ as one program: its __init__.py, and a call that gives it the other modules.
var pythonInterpreter = joinInterpreter()

func joinInterpreter() string {
	var first string
	var modules strings.Builder
	entries, _ := interpreterFiles.ReadDir("interpreter") // embedded files cannot fail to be read
	for _, entry := range entries {
		source, _ := interpreterFiles.ReadFile("interpreter/" + entry.Name())
		if name := strings.TrimSuffix(entry.Name(), ".py"); name == "__init__" {
			first = string(source)
		} else {
			fmt.Fprintf(&modules, "%q: %+q,\n", name, source) // Python reads Go's escapes alike
		}
	}
	return first + "\nstart({\n" + modules.String() + "})\n"
}
