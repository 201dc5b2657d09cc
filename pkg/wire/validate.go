package wire

import (
	"cmp"
	"path"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// commonFields may be set whatever the operation, and opFields only for theirs.
var (
	commonFields = []string{"op", "profile", "session", "user", "groups", "timeout_ms", "policy", "retry_safe", "existing"}
	opFields     = map[Op][]string{
		OpRun:        {"command", "argv", "env", "cwd", "input", "stream_input", "background"},
		OpCode:       {"language", "code", "env", "cwd", "input", "stream_input", "background", "context"},
		OpInstall:    {"ecosystem", "packages", "dry_run"},
		OpPut:        {"path", "file", "input", "stream_input"},
		OpGet:        {"path"},
		OpList:       {"path"},
		OpStat:       {"path"},
		OpMkdir:      {"path"},
		OpMove:       {"path", "to"},
		OpRemove:     {"path"},
		OpShell:      {"command", "argv", "env", "cwd", "stream_input", "terminal"},
		OpForward:    {"port", "stream_input"},
		OpSignal:     {"target", "target_hash", "signal"},
		OpWrite:      {"target", "target_hash", "input", "close"},
		OpResize:     {"target", "target_hash", "terminal"},
		OpLogs:       {"target", "target_hash", "from"},
		OpJobs:       {},
		OpPromote:    {"path", "extension", "description", "requested"},
		OpInvoke:     {"extension", "input"},
		OpExtensions: {},
		OpKeep:       {"terms", "lifetime_ms", "extend", "pause"},
		OpCancel:     {"target", "target_hash"},
		OpDestroy:    {"purge", "force"},
		OpSessions:   {"after"},
	}
)

// Validate checks r's form and size. It needs no policy.
func (r *ExecutionRequest) Validate() error {
	if err := r.validateFields(); err != nil {
		return err
	}
	if err := cmp.Or(r.validateNames(), r.validateTimeouts(), r.validateInput(), r.validateAside()); err != nil {
		return err
	}
	switch r.Op {
	case OpRun:
		return cmp.Or(r.validateRun(), r.validateEnvironment())
	case OpCode:
		return cmp.Or(required("language", r.Language, MaxNameBytes), required("code", r.Code, MaxSourceBytes), r.validateEnvironment())
	case OpInstall:
		return r.validateInstall()
	case OpPut:
		return cmp.Or(validatePath("path", r.Path), r.validatePut())
	case OpMove:
		return cmp.Or(validatePath("path", r.Path), validatePath("to", r.To))
	case OpGet, OpList, OpStat, OpMkdir, OpRemove:
		return validatePath("path", r.Path)
	case OpShell:
		if r.Command == "" && len(r.Argv) == 0 {
			return r.validateEnvironment()
		}
		return cmp.Or(r.validateRun(), r.validateEnvironment())
	case OpCancel, OpSignal, OpWrite, OpResize, OpLogs:
		return required("target", r.Target, MaxNameBytes)
	case OpSessions:
		return text("after", r.After, MaxNameBytes)
	case OpPromote, OpInvoke:
		return r.validateExtension()
	case OpKeep:
		return r.validateKeep()
	case OpDestroy, OpForward, OpJobs, OpExtensions:
	}
	return nil
}

// ValidateID checks a request's id.
func ValidateID(id string) error { return required("id", id, MaxNameBytes) }

// validateFields refuses a field that the operation would have to ignore.
func (r *ExecutionRequest) validateFields() error {
	own, known := opFields[r.Op]
	if !known {
		return invalid("the operation %.40q is unknown", r.Op)
	}
	v := reflect.ValueOf(r).Elem()
	for i := range v.NumField() {
		f := v.Field(i)
		if f.IsZero() || (f.Kind() == reflect.Slice || f.Kind() == reflect.Map) && f.Len() == 0 {
			continue
		}
		if name := wireName(v.Type().Field(i)); !slices.Contains(commonFields, name) && !slices.Contains(own, name) {
			return invalid("%s does not take %s", r.Op, name)
		}
	}
	return nil
}

func (r *ExecutionRequest) validateNames() error {
	if len(r.Groups) > maxGroups {
		return Errorf(CodeTooLarge, "there are %d groups; the limit is %d", len(r.Groups), maxGroups)
	}
	if len(r.Groups) > 0 && r.User == "" {
		return invalid("groups need a user")
	}
	for _, group := range r.Groups {
		if err := required("a group", group, MaxNameBytes); err != nil {
			return err
		}
	}
	name := required
	if r.Op.IsQuery() {
		name = text
	}
	return cmp.Or(name("profile", r.Profile, MaxNameBytes), name("session", r.Session, MaxNameBytes), text("user", r.User, MaxNameBytes))
}

func (r *ExecutionRequest) validateTimeouts() error {
	p := r.Policy
	if r.Timeout < 0 || p != nil && (p.Timeout < 0 || p.BackgroundTimeout < 0 || p.PackageInstall != nil && p.PackageInstall.Timeout < 0) {
		return invalid("a timeout is negative")
	}
	return nil
}

func (r *ExecutionRequest) validateInput() error {
	switch {
	case len(r.Input) > MaxInlineBytes:
		return tooLarge("inline input", len(r.Input), MaxInlineBytes)
	case len(r.Input) > 0 && r.StreamInput:
		return invalid("input and stream_input exclude each other")
	}
	return nil
}

func (r *ExecutionRequest) validateAside() error {
	const most = 1<<16 - 1
	switch t := r.Terminal; {
	case r.Background && r.Context != "":
		return invalid("code in a context cannot run in the background")
	case r.Background && r.StreamInput:
		return invalid("a background job's input must fit in its request, or be written to it later")
	case (r.Op == OpShell || r.Op == OpResize) && (t == nil || min(t.Columns, t.Rows) < 1 || max(t.Columns, t.Rows) > most):
		return invalid("%s needs a terminal of 1 to %d columns and rows", r.Op, most)
	case r.Op == OpForward && (r.Port < 1 || r.Port > most || !r.StreamInput):
		return invalid("forward needs a port from 1 to %d, and streamed input", most)
	case r.Op == OpSignal && !slices.Contains(Signals(), r.Signal):
		return invalid("the signal %.40q is not one of %s", r.Signal, strings.Join(Signals(), ", "))
	case r.From != nil && (min(r.From.Stdout, r.From.Stderr) < 0 || max(r.From.Stdout, r.From.Stderr) > 1<<53):
		return invalid("an offset is negative, or beyond any stream")
	}
	return text("the context's name", r.Context, MaxNameBytes)
}

func (r *ExecutionRequest) validateRun() error {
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

func (r *ExecutionRequest) validateEnvironment() error {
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
func (r *ExecutionRequest) validateInstall() error {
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
	return text("ecosystem", r.Ecosystem, MaxNameBytes)
}

func (r *ExecutionRequest) validatePut() error {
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
	return nil
}

// WorkspacePath returns p relative to the workspace and cleaned, or false if
// it leads out. It reads no symlinks: whoever opens the path must confine those.
func WorkspacePath(p string) (string, bool) {
	p = path.Clean(p)
	if path.IsAbs(p) {
		rest, inside := strings.CutPrefix(p+"/", Workspace+"/")
		return path.Clean(rest), inside
	}
	return p, p != ".." && !strings.HasPrefix(p, "../")
}

func validatePath(what, p string) error {
	if err := required(what, p, MaxPathBytes); err != nil {
		return err
	}
	if _, inside := WorkspacePath(p); !inside {
		return invalid("the path %.200q is outside %s", p, Workspace)
	}
	return nil
}

func required(what, s string, limit int) error {
	if s == "" {
		return invalid("%s is empty", what)
	}
	return text(what, s, limit)
}

func text(what, s string, limit int) error {
	switch {
	case len(s) > limit:
		return tooLarge(what, len(s), limit)
	case !utf8.ValidString(s):
		return invalid("%s is not UTF-8", what)
	case strings.ContainsRune(s, 0):
		return invalid("%s holds a NUL byte", what)
	}
	return nil
}

func invalid(format string, args ...any) error { return Errorf(CodeInvalidRequest, format, args...) }

func tooLarge(what string, size, limit int) error {
	if limit%1024 == 0 {
		return Errorf(CodeTooLarge, "%s has %d bytes; the limit is %d (%d KiB)", what, size, limit, limit/1024)
	}
	return Errorf(CodeTooLarge, "%s has %d bytes; the limit is %d", what, size, limit)
}
