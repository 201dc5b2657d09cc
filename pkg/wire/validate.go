package wire

import (
	"cmp"
	"path"
	"reflect"
	"strings"
	"unicode/utf8"
)

// Validate checks r's form and size. It needs no policy.
func (r *ExecutionRequest) Validate() error {
	row, known := operations[r.Op]
	if !known {
		return invalid("the operation %.40q is unknown", r.Op)
	}
	err := cmp.Or(r.validateFields(), r.validateNames(), r.validateTimeouts(), r.validateInput(), r.validateBase(),
		text("image", r.Image, MaxImageBytes), text("as", r.As, MaxNameBytes))
	if err != nil || row.validate == nil {
		return err
	}
	return row.validate(r)
}

// ValidateID checks a request's id.
func ValidateID(id string) error { return required("id", id, MaxNameBytes) }

// validateFields refuses a field that the operation would have to ignore.
func (r *ExecutionRequest) validateFields() error {
	v := reflect.ValueOf(r).Elem()
	for i := range v.NumField() {
		f := v.Field(i)
		if f.IsZero() || (f.Kind() == reflect.Slice || f.Kind() == reflect.Map) && f.Len() == 0 {
			continue
		}
		if name := wireName(v.Type().Field(i)); !r.Op.Takes(name) {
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

func (r *ExecutionRequest) validatePath(what, p string) error {
	if err := required(what, p, MaxPathBytes); err != nil {
		return err
	}
	if _, inside := WorkspacePath(p); !inside && !r.Anywhere {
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
