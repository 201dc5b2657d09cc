package build

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// defaultPath is the PATH that Docker gives an image that has none.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A state is what a stage has made so far.
type state struct {
	// snapshot is the id of its files, and inForce has the variables and the user that this gives a job.
	snapshot string
	inForce  wire.ImageConfig
	// config is what the stage ends with.
	config wire.ImageConfig
	args   map[string]string
	shell  []string
	// hasCmd says that this stage has set the command, which an ENTRYPOINT then keeps.
	hasCmd bool
}

func newState(from *wire.SnapshotInfo) *state {
	s := &state{snapshot: from.ID, args: map[string]string{}, shell: []string{"/bin/sh", "-c"}}
	s.config = *cmp.Or(from.Config, &wire.ImageConfig{})
	if s.indexOf("PATH") < 0 {
		s.setEnv("PATH", defaultPath)
	}
	s.inForce = s.config
	return s.child()
}

// child returns the state in which a stage starts from this one.
func (s *state) child() *state {
	child := *s
	child.config.Env, child.config.Labels = slices.Clone(s.config.Env), maps.Clone(s.config.Labels)
	child.args, child.hasCmd = maps.Clone(s.args), false
	return &child
}

func (s *state) indexOf(variable string) int {
	return slices.IndexFunc(s.config.Env, func(pair string) bool { return strings.HasPrefix(pair, variable+"=") })
}

func (s *state) setEnv(name, value string) {
	delete(s.args, name)
	if i := s.indexOf(name); i >= 0 {
		s.config.Env[i] = name + "=" + value
	} else {
		s.config.Env = append(s.config.Env, name+"="+value)
	}
}

// variables are those that an instruction sees. Of an ENV and an ARG with one name, the later holds, as in BuildKit.
func (s *state) variables() []string {
	env := slices.DeleteFunc(slices.Clone(s.config.Env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		_, isArg := s.args[name]
		return isArg
	})
	return append(pairs(s.args), env...)
}

// userVariables are those that a sandbox would set to its job's user, unless the request has them.
func (s *state) userVariables() map[string]string {
	env := map[string]string{}
	for _, pair := range s.variables() {
		if name, value, _ := strings.Cut(pair, "="); name == "USER" || name == "LOGNAME" {
			env[name] = value
		}
	}
	return env
}

// absolute starts a relative path at the working directory.
func (s *state) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.config.WorkingDir, name)
}

// argv gives a command in the shell form to the shell.
func (s *state) argv(words []string, shellForm bool) []string {
	if shellForm {
		return append(slices.Clone(s.shell), strings.Join(words, " "))
	}
	return words
}
