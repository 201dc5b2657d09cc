// Package version names the build.
package version

import "runtime/debug"

// stamp is set by the Makefile.
var stamp string

// String returns the release, or the commit that the program was built from.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
