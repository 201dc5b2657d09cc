package build

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const maxInstructions = 1000

// supported has each instruction that a build can carry out, with its flags.
var supported = map[string][]string{
	"from": {"platform"}, "run": {"mount"}, "copy": {"from", "chown", "chmod", "link"}, "add": {"chown", "chmod", "link"},
	"arg": nil, "env": nil, "workdir": nil, "user": nil, "shell": nil, "label": nil, "cmd": nil, "entrypoint": nil,
	"expose": nil, "volume": nil, "stopsignal": nil, "maintainer": nil,
	"healthcheck": {"interval", "timeout", "start-period", "start-interval", "retries"},
}

// A plan is a Dockerfile that has been read and checked.
type plan struct {
	target *stage
	stages []*stage
	escape rune
	// globals are the ARGs before the first FROM that have a value, and those that every build has.
	globals    map[string]string
	unusedArgs []string
}

// A stage is a FROM and what follows it.
type stage struct {
	node *parser.Node
	name string
	// base is an image or a snapshot, unless parent is the earlier stage that it names.
	base, platform string
	parent         *stage
	steps          []*step
	checked        bool
}

// A step is one instruction of a stage.
type step struct {
	node    *parser.Node
	command any // of package instructions
	// from is what a COPY --from reads. An image stands as a stage with no steps.
	from *stage
}

func newPlan(dockerfile []byte, args map[string]string, target string) (*plan, error) {
	parsed, err := parser.Parse(bytes.NewReader(dockerfile))
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		if strings.Contains(err.Error(), "unterminated heredoc") {
			err = fmt.Errorf("%w; its last line must have only the closing word, with no blank after it", err)
		}
		return nil, &Error{Line: max(1, located.Locations[0][0].Start.Line), Err: err}
	} else if err != nil {
		return nil, err
	}
	if count := len(parsed.AST.Children); count > maxInstructions {
		return nil, wire.Errorf(wire.CodeTooLarge, "the Dockerfile has %d instructions; the limit is %d", count, maxInstructions)
	}
	p := &plan{escape: parsed.EscapeToken, globals: map[string]string{"TARGETOS": "linux", "BUILDOS": "linux"}, unusedArgs: slices.Sorted(maps.Keys(args))}
	for _, node := range parsed.AST.Children {
		if err := p.add(node, args); err != nil {
			return nil, at(node, err)
		}
	}
	if len(p.stages) == 0 {
		return nil, errors.New("the Dockerfile has no FROM")
	}
	p.target = p.stages[len(p.stages)-1]
	if target != "" {
		if p.target = p.named(target); p.target == nil {
			return nil, fmt.Errorf("the Dockerfile has no stage %.80q", target)
		}
	}
	return p, p.check(p.target)
}

func (p *plan) add(node *parser.Node, args map[string]string) error {
	command, err := instructions.ParseInstruction(node)
	if err != nil {
		if unknown := checkSupport(node); unknown != nil { // which says it better
			return unknown
		}
		return err
	}
	arg, isArg := command.(*instructions.ArgCommand)
	if isArg {
		for _, pair := range arg.Args {
			p.unusedArgs = slices.DeleteFunc(p.unusedArgs, func(name string) bool { return name == pair.Key })
		}
	}
	switch from, isFrom := command.(*instructions.Stage); {
	case isFrom:
		return p.addStage(node, from)
	case len(p.stages) > 0:
		last := p.stages[len(p.stages)-1]
		last.steps = append(last.steps, &step{node: node, command: command})
		return nil
	case !isArg:
		return errors.New("only ARG can come before the first FROM")
	}
	for _, pair := range arg.Args {
		if given, ok := args[pair.Key]; ok {
			p.globals[pair.Key] = given
		} else if pair.Value != nil {
			if p.globals[pair.Key], err = p.expandGlobal(*pair.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *plan) addStage(node *parser.Node, from *instructions.Stage) (err error) {
	if from.Name != "" && p.named(from.Name) != nil {
		return fmt.Errorf("an earlier stage has the name %q too", from.Name)
	}
	s := &stage{node: node, name: from.Name}
	if s.base, err = p.expandGlobal(from.BaseName); err != nil {
		return err
	}
	if s.platform, err = p.expand(from.Platform, pairs(p.globals)); err != nil {
		return err
	}
	s.parent = p.named(s.base)
	p.stages = append(p.stages, s)
	return nil
}

func (p *plan) named(name string) *stage {
	i := slices.IndexFunc(p.stages, func(s *stage) bool { return s.name != "" && strings.EqualFold(s.name, name) })
	if i < 0 {
		return nil
	}
	return p.stages[i]
}

// check finds what cannot be built in a stage, and in those that it needs.
func (p *plan) check(s *stage) error {
	if s.checked {
		return nil
	}
	s.checked = true
	switch {
	case s.parent != nil:
		if err := p.check(s.parent); err != nil {
			return err
		}
	case s.base == "":
		return at(s.node, errors.New("the image's name is empty; give its ARG a value"))
	case s.base == "scratch":
		return at(s.node, unsupported("the empty image is not supported: a sandbox starts from an image in a registry"))
	}
	for _, step := range s.steps {
		if err := p.checkStep(s, step); err != nil {
			return at(step.node, err)
		}
	}
	return nil
}

func (p *plan) checkStep(in *stage, s *step) (err error) {
	if err := checkSupport(s.node); err != nil {
		return err
	}
	switch c := s.command.(type) {
	case *instructions.RunCommand:
		return checkMounts(s.node.Flags)
	case *instructions.AddCommand:
		return errors.Join(checkLocal(c.SourcePaths), checkMode(c.Chmod))
	case *instructions.CopyCommand:
		if err := checkMode(c.Chmod); err != nil || c.From == "" {
			return err
		}
		if s.from, err = p.copySource(in, s.node, c.From); err != nil {
			return err
		}
		return p.check(s.from)
	}
	return nil
}

func (p *plan) copySource(in *stage, node *parser.Node, from string) (*stage, error) {
	if strings.Contains(from, "$") {
		return nil, unsupported("a variable in --from is not supported; name a stage that starts with FROM " + from)
	}
	i := slices.Index(p.stages, p.named(from))
	if number, err := strconv.ParseUint(from, 10, 16); err == nil {
		i = int(number)
	}
	switch {
	case i < 0:
		return &stage{node: node, base: from}, nil
	case i >= slices.Index(p.stages, in):
		return nil, fmt.Errorf("--from=%s must name an earlier stage", from)
	}
	return p.stages[i], nil
}

func checkSupport(node *parser.Node) error {
	flags, known := supported[strings.ToLower(node.Value)]
	if !known {
		return unsupported(fmt.Sprintf("the instruction %.40s is not supported", strings.ToUpper(node.Value)))
	}
	for _, flag := range node.Flags {
		if name, _, _ := strings.Cut(flag, "="); !slices.Contains(flags, strings.TrimPrefix(name, "--")) {
			return unsupported(fmt.Sprintf("the flag %.40s is not supported", name))
		}
	}
	return nil
}

// checkMounts permits only caches that start empty, since a step must work without one.
func checkMounts(flags []string) error {
	for _, flag := range flags {
		options := "," + strings.ToLower(strings.TrimPrefix(flag, "--mount=")) + ","
		if !strings.Contains(options, ",type=cache,") || strings.Contains(options, ",from=") {
			return unsupported("--mount is supported only with type=cache, and without from; COPY the files that the step needs")
		}
	}
	return nil
}

func checkLocal(sources []string) error {
	if slices.ContainsFunc(sources, func(s string) bool { return strings.Contains(s, "://") || strings.HasPrefix(s, "git@") }) {
		return unsupported("ADD of a URL is not supported; fetch it with RUN, under the profile's network rules")
	}
	return nil
}

// checkMode leaves a mode with a variable for its step to judge.
func checkMode(chmod string) (err error) {
	if chmod != "" && !strings.Contains(chmod, "$") {
		_, err = buildcopy.ParseMode(chmod)
	}
	return err
}

func unsupported(why string) error {
	return &wire.Error{Code: wire.CodeCapabilityUnsupported, Message: why}
}

// expand takes the quotes out of a word, and puts the values of variables in.
func (p *plan) expand(word string, env []string) (string, error) {
	return expandWith(shell.NewLex(p.escape), word, env)
}

// expandGlobal is expand outside a stage, where no sandbox can be asked for its processor.
func (p *plan) expandGlobal(word string) (string, error) {
	env := pairs(p.globals)
	_, unset, _ := shell.NewLex(p.escape).ProcessWord(word, shell.EnvsFromSlice(env)) // expand reports the error
	for _, name := range []string{"TARGETARCH", "TARGETPLATFORM", "BUILDARCH", "BUILDPLATFORM"} {
		if _, used := unset[name]; used {
			return "", unsupported(fmt.Sprintf("%s is known only inside a stage; declare it before the first FROM, and give it a value", name))
		}
	}
	return p.expand(word, env)
}

// expandWith bounds the value, which could otherwise double with each line.
func expandWith(lex *shell.Lex, word string, env []string) (string, error) {
	value, _, err := lex.ProcessWord(word, shell.EnvsFromSlice(env))
	if len(value) > len(word)+wire.MaxImageConfigBytes {
		return "", wire.Errorf(wire.CodeTooLarge, "the variables in %.40q are over the limit of 64 KiB", word)
	}
	return value, err
}

// pairs returns NAME=value for each variable, in order.
func pairs(variables map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}

// at gives an error its line, unless it has one.
func at(node *parser.Node, err error) error {
	located, ok := errors.AsType[*Error](err)
	if !ok {
		located = &Error{Err: err}
	}
	if located.Line == 0 {
		located.Line, located.Instruction = node.StartLine, title(node)
	}
	return located
}

// title is an instruction's text, on one short line.
func title(node *parser.Node) string {
	const most = 100
	text := []rune(strings.Join(strings.Fields(node.Original), " "))
	if len(text) > most {
		return string(text[:most]) + "..."
	}
	return string(text)
}
