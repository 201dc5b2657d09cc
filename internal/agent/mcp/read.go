package mcp

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type readArgs struct {
	pathArgs
	Start int64 `json:"start_line,omitempty" jsonschema:"The first line to read, counted from 1."`
	Count int64 `json:"line_count,omitempty" jsonschema:"How many lines to read. The default is as many as fit."`
}

func (in readArgs) window() window { return window{first: max(in.Start, 1), count: in.Count} }

type file struct {
	Path       string        `json:"path"`
	Size       int64         `json:"size"                  jsonschema:"Of the whole file, in bytes."`
	Mime       string        `json:"mime"                  jsonschema:"inode/directory for a folder."`
	Content    string        `json:"content"               jsonschema:"The text, or a line for each entry of a folder. Empty for an image, which comes as image content."`
	Dropped    int64         `json:"dropped,omitempty"     jsonschema:"How many bytes were left out of the middle."`
	TotalLines int64         `json:"total_lines,omitempty" jsonschema:"Absent if a large file was not read to its end."`
	NextLine   int64         `json:"next_line,omitempty"   jsonschema:"The start_line to read on from, if lines were left out."`
	Message    string        `json:"message,omitempty"`
	Notices    []wire.Notice `json:"notices,omitempty"`

	image []byte
}

func (f file) present() *sdk.CallToolResult {
	result := &sdk.CallToolResult{}
	if f.Content != "" {
		result.Content = append(result.Content, &sdk.TextContent{Text: f.Content})
	}
	if f.Message != "" {
		result.Content = append(result.Content, &sdk.TextContent{Text: "[" + f.Message + "]"})
	}
	if f.image != nil {
		result.Content = append(result.Content, &sdk.ImageContent{MIMEType: f.Mime, Data: f.image})
	}
	return appendNotices(result, f.Notices)
}

func readFile(ctx context.Context, c *call, in readArgs) (file, error) {
	if in.Start < 0 || in.Count < 0 {
		return file{}, advise(wire.Errorf(wire.CodeInvalidRequest, "start_line and line_count cannot be negative"),
			"Lines are counted from 1. For the end of a file, use run_command with tail.")
	}
	p, err := c.locateFiles(ctx, in.placeArgs)
	if err != nil {
		return file{}, err
	}
	o := c.options(p)
	stat, err := c.transfer(ctx, client.Stat(in.Path), o)
	if err != nil {
		return file{}, err
	}
	if len(stat.Entries) != 1 {
		return file{}, wire.Errorf(wire.CodeInternal, "the sandbox gave %d descriptions of one path", len(stat.Entries))
	}
	f, err := readEntry(ctx, c, in, o, stat.Entries[0])
	f.Path, f.Notices = in.Path, slices.Concat(stat.Notices, f.Notices)
	return f, err
}

func readEntry(ctx context.Context, c *call, in readArgs, o client.Options, entry wire.FileEntry) (file, error) {
	if entry.Type != "folder" && entry.Type != "symlink" {
		return readContent(ctx, c, in, o, entry)
	}
	list, err := c.transfer(ctx, client.List(in.Path), o)
	if err != nil {
		return file{}, err
	}
	if entry.Type == "symlink" && slices.Equal(list.Entries, []wire.FileEntry{entry}) { // as for a link to a file
		return readContent(ctx, c, in, o, entry)
	}
	lines := in.window()
	for _, child := range list.Entries {
		lines.add([]byte(describeEntry(child) + "\n"))
	}
	f := file{Mime: "inode/directory", Notices: list.Notices}
	return f.withLines(&lines, "folder", true)
}

func describeEntry(e wire.FileEntry) string {
	oneLine := func(name string) string {
		if strings.ContainsFunc(name, unicode.IsControl) {
			return strconv.Quote(name)
		}
		return name
	}
	switch name := oneLine(e.Name); e.Type {
	case "folder":
		return name + "/"
	case "symlink":
		return name + " -> " + oneLine(e.Target)
	case "file":
		return fmt.Sprintf("%s (%d bytes)", name, e.Size)
	default:
		return name + " (a FIFO, socket or device)"
	}
}

func readContent(ctx context.Context, c *call, in readArgs, o client.Options, entry wire.FileEntry) (file, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ranged := in.Start > 0 || in.Count > 0
	// Only the end of a symlink's file tells its size.
	content := &scan{lines: in.window(), onlyLines: ranged && entry.Type == "file", stop: stop}
	o.Stdout = content
	read, err := c.transfer(ctx, client.ReadFile(in.Path), o)
	f := file{Size: content.size, Mime: "text/plain"}
	switch {
	case content.binary:
		return f, errBinary(in.Path)
	case content.stopped:
		f.Size = max(f.Size, entry.Size)
	case wire.CodeOf(err) == wire.CodeTooLarge:
		return f, advise(wire.AsError(err, wire.CodeTooLarge), "Read part of it with run_command, as with sed -n or tail.")
	case err != nil:
		return f, err
	default:
		f.Notices = read.Notices
	}

	if mime := imageType(content.head); mime != "" && f.Size == int64(len(content.head)) {
		f.Mime, f.image, f.Message = mime, content.head, fmt.Sprintf("%s is an image (%s, %d bytes).", in.Path, mime, f.Size)
		return f, nil
	}
	if ranged || f.Size <= maxFileBytes {
		if !isText(content.lines.text) {
			return f, errBinary(in.Path)
		}
		return f.withLines(&content.lines, "file", !content.stopped)
	}
	shown := content.ends()
	if !isText(shown.head) || !isText(shown.tail) {
		return f, errBinary(in.Path)
	}
	f.TotalLines, f.NextLine = content.lines.seen, int64(bytes.Count(shown.head, []byte("\n")))+1
	f.Content, f.Dropped = shown.text(fmt.Sprintf("; read on with start_line %d, of %d lines", f.NextLine, f.TotalLines)), shown.omitted
	return f, nil
}

// withLines gives f the lines of a window, and says how to go on. whole is whether the window saw all of the file or folder.
func (f file) withLines(w *window, kind string, whole bool) (file, error) {
	if whole {
		f.TotalLines = w.seen
	}
	if w.next <= w.seen || !whole {
		f.NextLine = w.next
	}
	f.Content = string(w.text)
	switch {
	case w.first > max(w.seen, 1):
		return f, wire.Errorf(wire.CodeInvalidRequest, "start_line is %d, and the %s has %d lines", w.first, kind, w.seen)
	case w.seen == 0:
		f.Message = "The " + kind + " is empty."
	case w.split:
		f.Message = fmt.Sprintf("This is only the first %d bytes of line %d. Read the rest of it with run_command, as with sed -n %dp FILE | cut -b %d-%d.",
			len(w.text), w.first, w.first, len(w.text)+1, len(w.text)+maxStreamBytes-1)
	case f.NextLine > 0 && whole:
		f.Message = fmt.Sprintf("Lines %d to %d of %d.", w.first, w.next-1, w.seen)
	case f.NextLine > 0:
		f.Message = fmt.Sprintf("Lines %d to %d.", w.first, w.next-1)
	case w.first > 1:
		f.Message = fmt.Sprintf("Lines %d to %d, which is the last.", w.first, w.seen)
	}
	if f.NextLine > 0 {
		f.Message += fmt.Sprintf(" Read on with start_line %d.", f.NextLine)
	}
	return f, nil
}

func errBinary(path string) error {
	return advise(wire.Errorf(wire.CodeInvalidRequest, "%.200q is binary: it is neither UTF-8 text nor a PNG or JPEG image of up to %d MiB", path, maxImageBytes>>20),
		"Inspect or convert it in the sandbox with run_code or run_command, as with od, base64 or iconv.")
}
