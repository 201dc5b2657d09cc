package wire

import "cmp"

// An Edit replaces text in a file. A line feed in Old matches either kind of line ending, and one in New takes the file's.
type Edit struct {
	Old string `msgpack:"old"`
	New string `msgpack:"new,omitempty"`
	// All replaces each match. Without it, Old must occur exactly once.
	All bool `msgpack:"all,omitempty"`
}

func validateEdit(r *ExecutionRequest) error {
	switch e := r.Edit; {
	case e == nil || e.Old == "":
		return invalid("edit needs the old text, which cannot be empty; to make a file or replace all of it, write it")
	case len(e.Old)+len(e.New) > MaxSourceBytes:
		return tooLarge("the old and new text", len(e.Old)+len(e.New), MaxSourceBytes)
	default:
		return cmp.Or(validateFile(r), text("the old text", e.Old, MaxSourceBytes), text("the new text", e.New, MaxSourceBytes))
	}
}
