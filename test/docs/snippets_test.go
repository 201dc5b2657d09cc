package docs

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// snippetImports are what a snippet may use without saying so.
var snippetImports = []string{
	"context", "errors", "fmt", "log", "os", "strings", "time",
	module + "/pkg/client", module + "/pkg/guard", module + "/pkg/wire",
}

// exportFiles maps those packages, and what they import, to their compiled forms.
var exportFiles = sync.OnceValues(func() (map[string]string, error) {
	list, err := goTool("list", append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, snippetImports...)...)
	exports := map[string]string{}
	for line := range strings.Lines(list) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	return exports, err
})

var goComment = regexp.MustCompile(`(?m)(^|\s)//.*$`)

func bareGo(source string) string {
	return strings.Join(strings.Fields(goComment.ReplaceAllString(source, "")), " ")
}

// checkGo takes an excerpt of an example, or else a file, declarations or statements, which have a ctx.
func checkGo(t *testing.T, text string) error {
	for _, path := range files(t, ".go") {
		if strings.HasPrefix(path, "examples/") && strings.Contains(bareGo(read(t, path)), bareGo(text)) {
			return nil
		}
	}
	head := "package snippet\n"
	for _, path := range snippetImports {
		head += fmt.Sprintf("import %q\n", path)
	}
	var err error
	for _, source := range []string{text, head + text, head + "func _(ctx context.Context) {\n" + text + "}"} {
		var file *ast.File
		positions := token.NewFileSet()
		if file, err = parser.ParseFile(positions, "snippet.go", source, 0); err == nil {
			err = typeCheck(t, positions, file)
			break
		}
	}
	if err != nil {
		return fmt.Errorf("it is no excerpt from examples/, and does not compile: %w", err)
	}
	return nil
}

func typeCheck(t *testing.T, positions *token.FileSet, file *ast.File) (faults error) {
	exports, err := exportFiles()
	must(t, err)
	checker := types.Config{
		Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }),
		Error: func(err error) {
			if !strings.Contains(err.Error(), "and not used") { // the reader goes on from there
				faults = errors.Join(faults, err)
			}
		},
	}
	_, _ = checker.Check("snippet", positions, []*ast.File{file}, nil) // Error has had them all
	return faults
}

var jsUse = regexp.MustCompile(`"@?e2b[^"]*"|\.\w+\(?`)

// checkJS has no Node to ask. It requires each package and member to be one that the SDK tests use.
func checkJS(t *testing.T, text string) error {
	tested := ".log("
	for _, path := range files(t, ".mts") {
		if strings.HasPrefix(path, "test/gateway/") {
			tested += read(t, path)
		}
	}
	for _, use := range jsUse.FindAllString(text, -1) {
		if !strings.Contains(tested, use) {
			return fmt.Errorf("no script in test/gateway uses %s", use)
		}
	}
	return nil
}
