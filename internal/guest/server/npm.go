package server

import (
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
)

// npmStarters returns, by path, a starter for each of npm's programs that the sandbox has. One for a program that it lacks would make that seem to be there.
func npmStarters(o *Options, e *stream.Egress) map[string]string {
	starters := map[string]string{}
	if e.NpmStarter == "" {
		return starters
	}
	env := []string{"PATH=" + e.NpmPath}
	if o.ImageEnv != nil {
		env = overImage(o.ImageEnv, env)
	}
	for _, name := range []string{"npm", "npx"} {
		if _, err := lookPath(process.Spec{Argv: []string{name}, Env: env, Dir: "/"}); err == nil {
			starters[e.Path(stream.StarterFolder)+"/"+name] = e.NpmStarter
		}
	}
	return starters
}
