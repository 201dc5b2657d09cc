package stream

import (
	"path"
	"strings"
)

// MaxInlineSource is the longest source that should travel as an argument. It
// is well below the kernel's bound on one.
const MaxInlineSource = 64 << 10

// ShellProgram returns the Argv and Source that have a shell run a command.
func ShellProgram(shell, command string) (argv []string, source string) {
	switch {
	case len(command) <= MaxInlineSource && !strings.HasPrefix(command, "-") && !strings.HasPrefix(command, "+"): // not an option
	case path.Base(shell) == "bash":
		command, source = `eval " $(<`+SourcePath+`)" 3<&-`, command
	default:
		command, source = ". "+SourcePath, command
	}
	return []string{shell, "-c", command}, source
}
