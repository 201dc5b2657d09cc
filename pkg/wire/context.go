package wire

// The languages whose contexts came with Protocol10, as Capabilities.Contexts names them.
const (
	// ContextShell is the lasting shell. Commands run in it, and so does code in that language.
	ContextShell = "bash"
	ContextNode  = "node"
)

// ContextLanguage returns the language of the context that r runs in, or nothing if it names none.
func (r *ExecutionRequest) ContextLanguage() string {
	switch {
	case r.Context == "":
		return ""
	case r.Op == OpRun:
		return ContextShell
	}
	return r.Language
}
