package docker

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/system"
)

var (
	// shimName matches the name of a containerd shim, which an engine runs without listing it.
	shimName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)+\.v\d+$`)
	// gVisorName matches what its runtimes, programs and shims are called.
	gVisorName = regexp.MustCompile(`(^|\.)(runsc|gvisor)($|[-_.])`)
)

// chooseRuntime settles which runtime a profile means, and whether that is gVisor, as the engine's default may be.
func chooseRuntime(named string, info system.Info) (name string, gVisor bool, err error) {
	name = cmp.Or(named, info.DefaultRuntime)
	runtime, listed := info.Runtimes[name]
	if !listed && name != info.DefaultRuntime && !shimName.MatchString(name) {
		return "", false, fmt.Errorf("the engine has no runtime %q; it has %s", name, strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ", "))
	}
	program := path.Base(runtime.Path)
	if program == "runc" || program == "crun" {
		return name, false, nil
	}
	// The name counts too, since the program may be a wrapper, and an engine may not say which shim it uses.
	return name, slices.ContainsFunc([]string{program, runtime.Type, name}, gVisorName.MatchString), nil
}
