package wire

import (
	"cmp"
	"slices"
	"strings"
)

// These check the fields of one operation each. The table in op.go names them.

func validateRun(r *ExecutionRequest) error {
	return cmp.Or(validateBackground(r), text("the context's name", r.Context, MaxNameBytes), validateCommand(r), validateEnvironment(r))
}

func validateCode(r *ExecutionRequest) error {
	return cmp.Or(validateBackground(r), text("the context's name", r.Context, MaxNameBytes),
		required("language", r.Language, MaxNameBytes), required("code", r.Code, MaxSourceBytes), validateEnvironment(r))
}

func validateShell(r *ExecutionRequest) error {
	if r.Command == "" && len(r.Argv) == 0 {
		return cmp.Or(validateTerminal(r), validateEnvironment(r))
	}
	return cmp.Or(validateTerminal(r), validateRun(r))
}

func validateBackground(r *ExecutionRequest) error {
	switch {
	case r.Background && r.Context != "":
		return invalid("a job in a context cannot run in the background; leave out the context, or end a shell command with &")
	case r.Background && r.StreamInput:
		return invalid("a background job's input must fit in its request, or be written to it later")
	}
	return nil
}

const maxUint16 = 1<<16 - 1

func validateTerminal(r *ExecutionRequest) error {
	if t := r.Terminal; t == nil || min(t.Columns, t.Rows) < 1 || max(t.Columns, t.Rows) > maxUint16 {
		return invalid("%s needs a terminal of 1 to %d columns and rows", r.Op, maxUint16)
	}
	return nil
}

func validateForward(r *ExecutionRequest) error {
	if r.Port < 1 || r.Port > maxUint16 || !r.StreamInput {
		return invalid("forward needs a port from 1 to %d, and streamed input", maxUint16)
	}
	return nil
}

func validateTarget(r *ExecutionRequest) error { return required("target", r.Target, MaxNameBytes) }

func validateSignal(r *ExecutionRequest) error {
	if !slices.Contains(Signals(), r.Signal) {
		return invalid("the signal %.40q is not one of %s", r.Signal, strings.Join(Signals(), ", "))
	}
	return validateTarget(r)
}

func validateResize(r *ExecutionRequest) error { return cmp.Or(validateTerminal(r), validateTarget(r)) }

func validateLogs(r *ExecutionRequest) error {
	if r.From != nil && (min(r.From.Stdout, r.From.Stderr) < 0 || max(r.From.Stdout, r.From.Stderr) > 1<<53) {
		return invalid("an offset is negative, or beyond any stream")
	}
	return validateTarget(r)
}

func validateSessions(r *ExecutionRequest) error { return text("after", r.After, MaxNameBytes) }

func validateCommand(r *ExecutionRequest) error {
	switch {
	case (r.Command == "") == (len(r.Argv) == 0):
		return invalid("run needs either a command or an argv")
	case r.Command != "":
		return text("the command", r.Command, MaxSourceBytes)
	case r.Argv[0] == "":
		return invalid("the argv's program is empty")
	case len(r.Argv) > maxArgs:
		return Errorf(CodeTooLarge, "the argv has %d arguments; the limit is %d", len(r.Argv), maxArgs)
	}
	total := 0
	for _, arg := range r.Argv {
		if err := text("an argument", arg, maxArgBytes); err != nil {
			return err
		}
		total += len(arg)
	}
	if total > MaxSourceBytes {
		return tooLarge("the argv", total, MaxSourceBytes)
	}
	return nil
}

func validateEnvironment(r *ExecutionRequest) error {
	total := 0
	for name, value := range r.Env {
		if name == "" || strings.Contains(name, "=") {
			return invalid("the variable name %.40q is empty or holds '='", name)
		}
		if isReserved(name) {
			return invalid("the variable %s is reserved, and a request cannot set it; a command can still set it for its own children", name)
		}
		if err := cmp.Or(text("a variable's name", name, maxEnvBytes), text("a variable's value", value, maxEnvBytes)); err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	if total > maxEnvBytes {
		return tooLarge("env", total, maxEnvBytes)
	}
	return text("cwd", r.Cwd, MaxPathBytes)
}

// validateInstall checks sizes only: what a spec may say is the guard's business.
func validateInstall(r *ExecutionRequest) error {
	switch {
	case len(r.Packages) == 0:
		return invalid("install needs at least one package")
	case len(r.Packages) > MaxPackages:
		return Errorf(CodeTooLarge, "there are %d packages; the limit is %d", len(r.Packages), MaxPackages)
	}
	for i, spec := range r.Packages {
		if len(spec) > MaxSpecBytes {
			return Errorf(CodeTooLarge, "packages[%d] has %d bytes; the limit is %d", i, len(spec), MaxSpecBytes)
		}
	}
	return cmp.Or(text("ecosystem", r.Ecosystem, MaxNameBytes), validateConditions(r))
}

func validateConditions(r *ExecutionRequest) error {
	size := 0
	for _, c := range r.Conditions {
		size += len(c.Marker)
		for _, hash := range c.Hashes {
			size += len(hash)
		}
	}
	switch {
	case len(r.Conditions) == 0:
		return nil
	case r.InstallEcosystem() != EcosystemPython:
		return invalid("only an install for python takes conditions")
	case len(r.Conditions) != len(r.Packages):
		return invalid("there are %d conditions for %d packages; give one for each", len(r.Conditions), len(r.Packages))
	case size > MaxSourceBytes:
		return tooLarge("the text of the markers and hashes", size, MaxSourceBytes)
	}
	return nil
}

func validateFile(r *ExecutionRequest) error { return r.validatePath("path", r.Path) }

func validateMove(r *ExecutionRequest) error {
	return cmp.Or(r.validatePath("path", r.Path), r.validatePath("to", r.To))
}

func validatePut(r *ExecutionRequest) error {
	if err := validateFile(r); err != nil {
		return err
	}
	switch {
	case r.File == nil:
		return invalid("put needs file: the size and hash of its input")
	case r.File.Size > MaxFileBytes:
		return Errorf(CodeTooLarge, "the file or folder has %d bytes; the limit is %d (1 GiB)", r.File.Size, MaxFileBytes)
	case r.File.Size < 0, !r.StreamInput && r.File.Size != int64(len(r.Input)):
		return invalid("file.size is not the size of the input")
	case r.File.Mode > 0o777:
		return invalid("file.mode has more than permission bits")
	}
	return validatePutSync(r)
}
