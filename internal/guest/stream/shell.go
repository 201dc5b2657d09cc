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
	if len(command) <= MaxInlineSource && !strings.HasPrefix(command, "-") && !strings.HasPrefix(command, "+") { // not an option
		return []string{shell, "-c", command}, ""
	}
	return SourcedProgram(shell, command)
}

// Quote returns a word that a shell reads as the text.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// SourcedProgram is ShellProgram with the command kept out of the shell's arguments.
func SourcedProgram(shell, command string) (argv []string, source string) {
	if path.Base(shell) == "bash" {
		return []string{shell, "-c", `eval " $(<` + SourcePath + `)" 3<&-`}, command
	}
	return []string{shell, "-c", ". " + SourcePath}, command
}
