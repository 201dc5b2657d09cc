package host

import (
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
)

// javaEnv returns what a profile says of where its Java runtimes are.
func javaEnv(settings providers.Settings) []string {
	return []string{"PATH=" + strings.Join(slices.Concat(settings.Path, program.SystemPath), ":"), "JAVA_HOME=" + settings.Env["JAVA_HOME"]}
}

// planTrust has a confined guest prepare its trust stores, if the worker has roots for them.
func (l *Launch) planTrust(e *providers.Egress, env []string) {
	if l.Config.Plan == nil || e == nil || !e.Open || len(e.Roots) == 0 {
		return
	}
	if image := l.Config.Image; image != nil {
		env = slices.Concat(env, image.Env)
	}
	l.Config.Plan.AddRoots(env)
}
