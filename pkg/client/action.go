package client

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Action is what to do. Make one with Command, Code, Put and the like.
// A relative path in a sandbox starts where commands do, and ~ is the home.
type Action struct {
	request wire.ExecutionRequest
	local   string            // the source of a Put or an Import, or the destination of a Get or an Export
	content *io.SectionReader // of a WriteFrom or an ImportFrom
	secret  *string           // of a SetCredential; a pointer, so that printing the Action does not show it
}

func (a Action) openContent() (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(a.content, 0, a.content.Size())), nil
}

// Command runs a line of shell.
func Command(command string) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpRun, Command: command}}
}

// Argv runs a program, with no shell.
func Argv(argv ...string) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpRun, Argv: argv}}
}

// Code runs source code in a language that the profile has, such as python, node or bash.
func Code(language, source string) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpCode, Language: strings.ToLower(language), Code: source}}
}

// Shell runs the sandbox's shell on a terminal, or with an argv that program. It does not wait
// for the session's turn. With no Options.Stdin it is a background job, which Task.Write types into.
func Shell(size wire.Terminal, argv ...string) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpShell, Terminal: &size, Argv: argv}}
}

// Install installs packages into the sandbox's home. An empty ecosystem means Python.
func Install(ecosystem string, specs ...string) Action {
	ecosystem = strings.ToLower(ecosystem)
	if ecosystem == wire.EcosystemPython {
		ecosystem = "" // so that workers of protocol 1 can serve it
	}
	return Action{request: wire.ExecutionRequest{Op: wire.OpInstall, Ecosystem: ecosystem, Packages: specs}}
}

// CheckInstall gets the guard's verdict on an Install, and runs nothing.
func CheckInstall(ecosystem string, specs ...string) Action {
	a := Install(ecosystem, specs...)
	a.request.DryRun = true
	return a
}

// WithConditions gives each spec of a Python install, in order, an environment marker and hashes. Either may be empty.
func (a Action) WithConditions(conditions ...wire.Condition) Action {
	if slices.ContainsFunc(conditions, func(c wire.Condition) bool { return c.Marker != "" || len(c.Hashes) > 0 }) { // or older workers can serve it
		a.request.Conditions = conditions
	}
	return a
}

// Put copies a file or a folder into the sandbox, whole or not at all. A folder
// is merged into one that is there, and only what differs is sent. If remote is ".", "~" or ends in a slash, a file keeps its name.
func Put(local, remote string) Action { return withLocal(onPath(wire.OpPut, remote), local) }

// WriteFile writes a file in the sandbox, and makes its parents. A mode of 0 keeps that of the file that is there.
func WriteFile(remote string, content []byte, mode fs.FileMode) Action {
	return WriteFrom(remote, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))), mode)
}

// WriteFrom is WriteFile for content that is not in memory. It is read twice.
func WriteFrom(remote string, content *io.SectionReader, mode fs.FileMode) Action {
	a := onPath(wire.OpPut, remote)
	a.content, a.request.File = content, &wire.Content{Mode: uint32(mode.Perm())}
	return a
}

// Edit replaces text in a file, whole or not at all. The file keeps its mode, owner, byte-order mark and line endings.
// The result's stdout names the lines. So does its error, if the old text is repeated or only nearly there.
func Edit(remote string, edit wire.Edit) Action {
	a := onPath(wire.OpEdit, remote)
	a.request.Edit = &edit
	return a
}

// Get copies a file or a folder out of the sandbox, once its hash has been
// checked. A file goes into local if that is a folder. Symlinks that lead out
// of a folder are left out, with a notice, and so is all that would make git run a program.
// A folder that would replace a local change writes nothing, unless Options.Force is set.
func Get(remote, local string) Action { return withLocal(onPath(wire.OpGet, remote), local) }

// ReadFile gives a file's bytes, or a tar archive of a folder, as its stdout. With no
// Options.Stdout, one that does not fit in the Result fails with wire.CodeTooLarge.
func ReadFile(remote string) Action { return onPath(wire.OpGet, remote) }

// List gives what a folder holds in Result.Entries.
func List(remote string) Action { return onPath(wire.OpList, remote) }

// Stat describes a path in Result.Entries.
func Stat(remote string) Action { return onPath(wire.OpStat, remote) }

// Mkdir makes a folder and its parents.
func Mkdir(remote string) Action { return onPath(wire.OpMkdir, remote) }

// Remove removes a path and all below it.
func Remove(remote string) Action { return onPath(wire.OpRemove, remote) }

// Move renames a path.
func Move(from, to string) Action {
	a := onPath(wire.OpMove, from)
	a.request.To = to
	return a
}

// A Promotion says what a module is to become. It has no way to ask for more trust.
type Promotion struct {
	Name, Description string
	// Request lists capabilities: http:HOST/PATH-PREFIX, secret:NAME or invoke:EXTENSION. A person grants each.
	Request []string
}

// Promote asks for a WASI preview 1 module in the sandbox to become an extension. It cannot run until a person approves it.
func Promote(remote string, p Promotion) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpPromote, Path: remote, Extension: p.Name, Description: p.Description, Requested: p.Request}}
}

// Invoke runs an approved extension on some JSON, in the session's turn. It needs no sandbox.
func Invoke(name string, input []byte) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpInvoke, Extension: name, Input: input}}
}

// DestroyOptions widen a Destroy.
type DestroyOptions struct {
	// Purge removes the session's stored requests and results too.
	Purge bool
	// Force gives up a session whose node is gone for good.
	Force bool
}

// Destroy removes the session's sandbox and its files, in its turn.
func Destroy(o DestroyOptions) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpDestroy, Purge: o.Purge, Force: o.Force}}
}

func onPath(op wire.Op, path string) Action {
	return Action{request: wire.ExecutionRequest{Op: op, Path: path}}
}

// withLocal keeps an empty path apart from none, as one that no file has.
func withLocal(a Action, local string) Action {
	a.local = cmp.Or(local, noPath)
	return a
}

const noPath = "\x00"
