// Package cli gives Sandyard's programs one kind of command line.
package cli

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/internal/common/version"
)

// Common is for embedding in a program's commands.
type Common struct {
	Completion completionCommand `cmd:"" help:"Print the line that makes a shell complete this program's words." example:"completion bash"`
	Version    kong.VersionFlag  `help:"Print the version."`
}

// New returns a parser whose help shows each command's `example` tags. If a
// shell is asking for completions, it prints them and exits.
func New(commands any, name, description string, options ...kong.Option) *kong.Kong {
	parser := kong.Must(commands, append(options, kong.Name(name), kong.Description(description), kong.Vars{"version": version.String()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)))...)
	for _, command := range parser.Model.Leaves(true) {
		command.Detail += "Example:\n\n"
		for _, example := range command.Tag.GetAll("example") {
			command.Detail += "    " + name + " " + example + "\n"
		}
	}
	if os.Getenv("COMP_LINE") != "" {
		kongplete.Complete(parser)
	}
	return parser
}

func decodeDuration(c *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := c.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	d, err := duration.Parse(text)
	target.SetInt(int64(d))
	return err
}

// Only returns the one of some commands that args name, or else all. Reading
// every command's flags would take longer than a job does.
func Only(commands any, args []string) any {
	for field := range reflect.TypeOf(commands).Elem().Fields() {
		if len(args) > 0 && strings.ToLower(field.Name) == args[0] && !field.Anonymous && os.Getenv("COMP_LINE") == "" {
			return reflect.New(reflect.StructOf([]reflect.StructField{{Name: field.Name, Type: field.Type, Tag: field.Tag}})).Interface()
		}
	}
	return commands
}

// Parse takes no arguments for a request for help.
func Parse(parser *kong.Kong, args []string) (*kong.Context, error) {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err == nil {
		err = refuseEmptyFlags(command)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; see %s --help", err, parser.Model.Name)
	}
	return command, nil
}

// refuseEmptyFlags keeps --user "$UNSET" from meaning what no --user does, which is more.
func refuseEmptyFlags(command *kong.Context) error {
	for _, word := range command.Path {
		if word.Flag == nil {
			continue
		}
		var empty bool
		switch value := word.Flag.Target.Interface().(type) {
		case string:
			empty = value == ""
		case []string:
			empty = len(value) == 0 || slices.Contains(value, "")
		}
		if empty {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", word.Flag.Name)
		}
	}
	return nil
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish. Add the output to its start-up file."`
}

var completionLines = map[string]string{
	"bash": "complete -o default -C PROGRAM PROGRAM",
	"zsh":  "autoload -U +X bashcompinit && bashcompinit && complete -o default -C PROGRAM PROGRAM",
	"fish": "complete -c PROGRAM -a '(COMP_LINE=(commandline -cp) PROGRAM)'",
}

func (c *completionCommand) Run(k *kong.Context) error {
	_, err := fmt.Println(strings.ReplaceAll(completionLines[c.Shell], "PROGRAM", k.Model.Name))
	return err
}
