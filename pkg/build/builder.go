package build

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A builder carries out a plan, one instruction at a time.
type builder struct {
	Options
	plan     *plan
	source   buildcopy.Source
	sessions *sessions
	built    map[*stage]*state
}

// build builds a stage once, after those that it needs.
func (b *builder) build(ctx context.Context, s *stage) (*state, error) {
	if done := b.built[s]; done != nil {
		return done, nil
	}
	for _, step := range s.steps {
		if step.from != nil {
			if _, err := b.build(ctx, step.from); err != nil {
				return nil, err
			}
		}
	}
	now, err := b.start(ctx, s)
	if err != nil {
		return nil, at(s.node, err)
	}
	for _, step := range s.steps {
		b.announce(step.node)
		if err := b.step(ctx, now, step); err != nil {
			return nil, at(step.node, err)
		}
		if err := now.config.Validate(); err != nil {
			return nil, at(step.node, err)
		}
	}
	b.built[s] = now
	return now, nil
}

func (b *builder) announce(node *parser.Node) {
	b.Progress(fmt.Sprintf("line %d: %s", node.StartLine, title(node)))
}

// start carries out a FROM.
func (b *builder) start(ctx context.Context, s *stage) (*state, error) {
	if s.parent != nil {
		parent, err := b.build(ctx, s.parent)
		if err != nil {
			return nil, err
		}
		b.announce(s.node)
		return parent.child(), nil
	}
	b.announce(s.node)
	base, err := b.sessions.base(ctx, s.base)
	if err != nil {
		return nil, err
	}
	if s.platform != "" {
		architecture, err := b.sessions.architecture(ctx, base.ID)
		if err != nil {
			return nil, err
		}
		asked := strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(s.platform)
		if !strings.HasPrefix(asked+"/", "linux/"+architecture+"/") {
			return nil, unsupported(fmt.Sprintf("--platform=%s is not supported: the sandbox is linux/%s", s.platform, architecture))
		}
	}
	return newState(&base.SnapshotInfo), nil
}

func (b *builder) step(ctx context.Context, now *state, s *step) error {
	if c, isArg := s.command.(*instructions.ArgCommand); isArg {
		return b.declare(ctx, now, c)
	}
	if c, ok := s.command.(instructions.SupportsSingleWordExpansion); ok {
		variables := now.variables()
		if err := c.Expand(func(word string) (string, error) { return b.plan.expand(word, variables) }); err != nil {
			return err
		}
	}
	switch c := s.command.(type) {
	case *instructions.RunCommand:
		return b.run(ctx, now, c)
	case *instructions.CopyCommand:
		return b.copy(ctx, now, copying{SourcesAndDest: c.SourcesAndDest, chown: c.Chown, chmod: c.Chmod, from: b.built[s.from]})
	case *instructions.AddCommand:
		if err := checkLocal(c.SourcePaths); err != nil {
			return err
		}
		return b.copy(ctx, now, copying{SourcesAndDest: c.SourcesAndDest, chown: c.Chown, chmod: c.Chmod, unpack: true})
	case *instructions.WorkdirCommand:
		now.config.WorkingDir = now.absolute(c.Path)
		return b.makeFolder(ctx, now, now.config.WorkingDir)
	}
	if !configure(now, s.command) {
		b.Progress("  skipped: it means nothing to a sandbox")
	}
	return nil
}

// makeFolder copies nothing into a folder, which makes it for the stage's user.
func (b *builder) makeFolder(ctx context.Context, now *state, name string) error {
	return b.copy(ctx, now, copying{SourcesAndDest: instructions.SourcesAndDest{DestPath: now.absolute(name) + "/"}, chown: now.config.User})
}

// configure carries out an instruction that changes no file, and reports whether it has any effect.
func configure(now *state, command any) bool {
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			now.setEnv(pair.Key, pair.Value)
		}
	case *instructions.LabelCommand:
		if now.config.Labels == nil {
			now.config.Labels = map[string]string{}
		}
		for _, pair := range c.Labels {
			now.config.Labels[pair.Key] = pair.Value
		}
	case *instructions.UserCommand:
		now.config.User = c.User
	case *instructions.ShellCommand:
		now.shell = c.Shell
	case *instructions.CmdCommand:
		now.config.Cmd, now.hasCmd = now.argv(c.CmdLine, c.PrependShell), true
	case *instructions.EntrypointCommand:
		now.config.Entrypoint = now.argv(c.CmdLine, c.PrependShell)
		if !now.hasCmd {
			now.config.Cmd = nil
		}
	default:
		return false
	}
	return true
}

// declare gives each ARG the first value that it has: the caller's, its default, the global one, or the sandbox's.
func (b *builder) declare(ctx context.Context, now *state, c *instructions.ArgCommand) (err error) {
	for _, pair := range c.Args {
		given, isGiven := b.Args[pair.Key]
		global, isGlobal := b.plan.globals[pair.Key]
		switch name := pair.Key; {
		case isGiven:
			now.args[name] = given
		case pair.Value != nil:
			now.args[name], err = b.plan.expand(*pair.Value, now.variables())
		case isGlobal:
			now.args[name] = global
		case name == "TARGETARCH", name == "BUILDARCH":
			now.args[name], err = b.sessions.architecture(ctx, now.snapshot)
		case name == "TARGETPLATFORM", name == "BUILDPLATFORM":
			now.args[name], err = b.sessions.architecture(ctx, now.snapshot)
			now.args[name] = "linux/" + now.args[name]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// putInForce moves the stage to a snapshot that has its variables and its user. A request could not set PATH or HOME,
// and this way a RUN gets them just as the finished snapshot's sessions will.
func (b *builder) putInForce(ctx context.Context, now *state) (err error) {
	want := wire.ImageConfig{Env: now.variables(), User: now.config.User}
	if slices.Equal(want.Env, now.inForce.Env) && want.User == now.inForce.User {
		return nil
	}
	now.inForce = want
	now.snapshot, err = b.sessions.configured(ctx, now.snapshot, &want)
	return err
}

// scriptPath holds a heredoc that names its own interpreter, while that runs.
const scriptPath = "/tmp/.sandyard-heredoc"

func (b *builder) run(ctx context.Context, now *state, c *instructions.RunCommand) (err error) {
	for _, cache := range instructions.GetMounts(c) {
		b.Progress("  " + cache.Target + " is a plain folder here, so what the step leaves in it stays in the snapshot")
		if err := b.makeFolder(ctx, now, cache.Target); err != nil {
			return err
		}
	}
	if err := b.putInForce(ctx, now); err != nil {
		return err
	}
	argv, script := commandOf(now, c)
	job := client.Options{Cwd: now.absolute("."), Env: now.userVariables(), Timeout: b.Timeout}
	key := []any{"run", argv, script, job.Cwd}
	if b.Output != nil {
		job.Stdout = zerolog.SyncWriter(b.Output) // the two streams are written side by side
		job.Stderr = job.Stdout
	}
	now.snapshot, err = b.sessions.step(ctx, now.snapshot, key, func(s *session) error {
		if script == "" {
			_, err := s.do(ctx, client.Argv(argv...), job)
			return err
		}
		if _, err := s.do(ctx, client.WriteFile(scriptPath, []byte(script), 0o755), asRoot); err != nil {
			return err
		}
		if _, err := s.do(ctx, client.Argv(argv...), job); err != nil {
			return err
		}
		if _, err := s.do(ctx, client.Remove(scriptPath), asRoot); wire.CodeOf(err) != wire.CodeNotFound {
			return err
		}
		return nil
	})
	return err
}

// commandOf returns what a RUN runs, and the script that must be at scriptPath for that, if any.
func commandOf(now *state, c *instructions.RunCommand) (argv []string, script string) {
	if len(c.Files) == 0 {
		return now.argv(c.CmdLine, c.PrependShell), ""
	}
	text := strings.Join(c.CmdLine, " ")
	if parser.MustParseHeredoc(text) == nil { // the shell reads the heredocs itself
		lines := []string{text}
		for _, file := range c.Files {
			lines = append(lines, file.Data+file.Name)
		}
		return now.argv([]string{strings.Join(lines, "\n")}, true), ""
	}
	text = c.Files[0].Data
	if c.Files[0].Chomp {
		text = parser.ChompHeredocContent(text)
	}
	if strings.HasPrefix(text, "#!") {
		return []string{scriptPath}, text
	}
	return now.argv([]string{text}, true), ""
}
