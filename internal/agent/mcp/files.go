package mcp

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *server) addFileTools() {
	addTool(s, &sdk.Tool{
		Name: "write_sandbox_file", Title: "Write a file", Annotations: overwrites(),
		Description: "Write a text file in the sandbox, replacing any that is there. Missing folders are made.",
	}, writeFile)
	addTool(s, &sdk.Tool{
		Name: "read_sandbox_file", Title: "Read a file", Annotations: reads(),
		Description: "Read a UTF-8 text file in the sandbox, or look at a PNG or JPEG image. Of a long text you get the beginning and the end. " +
			"For other binary files, use run_code or run_command.",
	}, readFile)
}

type pathArgs struct {
	Path string `json:"path" jsonschema:"Relative to the working folder, absolute, or starting with ~/ for the home."`
	placeArgs
}

type writeArgs struct {
	pathArgs
	Content string `json:"content" jsonschema:"The file's whole text."`
}

func writeFile(ctx context.Context, c *call, in writeArgs) (outcome, error) {
	p, err := c.locateFiles(ctx, in.placeArgs)
	if err != nil {
		return outcome{}, err
	}
	var result *client.Result
	write := client.WriteFile(in.Path, []byte(in.Content), 0)
	if len(in.Content) <= wire.MaxInlineBytes {
		result = c.run(ctx, write, c.options(p))
	} else {
		result, err = c.transfer(ctx, write, c.options(p))
	}
	if err != nil {
		return outcome{}, err
	}
	o := p.outcome(result)
	o.ifDone = fmt.Sprintf("Wrote %d bytes to %s.", len(in.Content), in.Path)
	return o, nil
}

func (c *call) locateFiles(ctx context.Context, in placeArgs) (place, error) {
	p, err := c.locate(ctx, in)
	if err != nil {
		return p, err
	}
	return p, p.needsMemory()
}

type file struct {
	Path    string        `json:"path"`
	Size    int64         `json:"size"              jsonschema:"Of the whole file, in bytes."`
	Mime    string        `json:"mime"`
	Content string        `json:"content"           jsonschema:"Empty for an image, which comes as image content."`
	Dropped int64         `json:"dropped,omitempty" jsonschema:"How many bytes were left out of the middle."`
	Notices []wire.Notice `json:"notices,omitempty"`

	image []byte
}

func (f file) present() *sdk.CallToolResult {
	result := text(f.Content)
	switch {
	case f.image != nil:
		result = text(fmt.Sprintf("%s is an image (%s, %d bytes).", f.Path, f.Mime, f.Size))
		result.Content = append(result.Content, &sdk.ImageContent{MIMEType: f.Mime, Data: f.image})
	case f.Size == 0:
		result = text("[the file is empty]")
	}
	for _, notice := range f.Notices {
		result.Content = append(result.Content, &sdk.TextContent{Text: fmt.Sprintf("[notice: %s]\n%s", notice.Code, notice.Message)})
	}
	return result
}

func readFile(ctx context.Context, c *call, in pathArgs) (file, error) {
	p, err := c.locateFiles(ctx, in.placeArgs)
	if err != nil {
		return file{}, err
	}
	o := c.options(p)
	stat, err := c.transfer(ctx, client.Stat(in.Path), o)
	if err != nil {
		return file{}, err
	}
	if len(stat.Entries) == 1 && stat.Entries[0].Type == "folder" {
		return file{}, advise(wire.Errorf(wire.CodeInvalidRequest, "%.200q is a folder", in.Path), "List it with run_command, as with ls -la.")
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	content := &ends{stop: stop}
	o.Stdout = content
	read, err := c.transfer(ctx, client.ReadFile(in.Path), o)
	if content.binary {
		return file{}, errBinary(in.Path)
	} else if err != nil {
		return file{}, err
	}

	f := file{Path: in.Path, Size: content.size, Notices: slices.Concat(stat.Notices, read.Notices)}
	f.Mime = imageType(content.head)
	if f.Mime != "" && content.size <= maxImageBytes {
		f.image = content.head
		return f, nil
	}
	kept := slices.Concat(content.head, content.tail)
	shown := excerptOf(kept, content.size-int64(len(kept)), maxFileBytes)
	if !isText(shown.head) || !isText(shown.tail) {
		return file{}, errBinary(in.Path)
	}
	f.Mime, f.Content, f.Dropped = "text/plain", shown.text("; read them with run_command, as with sed -n or grep"), shown.omitted
	return f, nil
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

func errBinary(path string) error {
	return advise(wire.Errorf(wire.CodeInvalidRequest, "%.200q is binary: it is neither UTF-8 text nor a PNG or JPEG image of up to %d MiB", path, maxImageBytes>>20),
		"Inspect or convert it in the sandbox with run_code or run_command, as with od, base64 or iconv.")
}

// ends keeps enough of a file's beginning for an image, and enough of its end for an excerpt.
type ends struct {
	head, tail []byte
	size       int64
	// binary is set, and stop called, once the file is too large for an image and does not begin as text.
	binary bool
	stop   func()
}

func (e *ends) Write(p []byte) (int, error) {
	n := min(len(p), maxImageBytes-len(e.head))
	e.head, e.size = append(e.head, p[:n]...), e.size+int64(len(p))
	if n == len(p) {
		return n, nil
	}
	if len(e.tail) == 0 && !isText(display.TrimSplitEnd(e.head[:maxFileBytes/2])) {
		e.binary = true
		e.stop()
	}
	e.tail = append(e.tail, p[max(n, len(p)-maxFileBytes):]...)
	e.tail = e.tail[:copy(e.tail, e.tail[max(0, len(e.tail)-maxFileBytes):])]
	return len(p), nil
}
