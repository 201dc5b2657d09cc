package wire

import "cmp"

// Limits of a Sync.
const (
	MaxExcludes     = 256
	MaxExcludeBytes = 1024
)

// A Sync says how the put or get of a folder keeps the two ends in step.
type Sync struct {
	// Exclude has patterns as in .gitignore, for what a get leaves out and a put does not delete.
	Exclude []string `msgpack:"exclude,omitempty"`
	// Delete has a put remove what its folder lacks.
	Delete bool `msgpack:"delete,omitempty"`
	// Compare has the sender offer an index first, and leave out what the receiver has. It never changes the outcome.
	Compare bool `msgpack:"compare,omitempty"`
	// Index is the hash of the index that a put offers.
	Index []byte `msgpack:"index,omitempty"`
}

// With Sync.Compare, the first byte of a put's stdout says what its input is to be.
const (
	SendArchive = 'A'
	SendIndex   = 'I'
)

// Compares reports whether r offers, or asks for, an index of its folder.
func (r *ExecutionRequest) Compares() bool { return r.Sync != nil && r.Sync.Compare }

// Deletes reports whether r is a put that removes what its folder lacks.
func (r *ExecutionRequest) Deletes() bool { return r.Sync != nil && r.Sync.Delete }

// OmitCompare makes r the request that sends the whole folder, with the same outcome.
func (r *ExecutionRequest) OmitCompare() {
	if !r.Compares() {
		return
	}
	r.StreamInput = r.StreamInput && r.Op == OpPut
	r.Sync = &Sync{Exclude: r.Sync.Exclude, Delete: r.Sync.Delete}
	if len(r.Sync.Exclude) == 0 && !r.Sync.Delete {
		r.Sync = nil
	}
}

// ValidateExcludes checks the number and the sizes of patterns.
func ValidateExcludes(patterns []string) error {
	if len(patterns) > MaxExcludes {
		return Errorf(CodeTooLarge, "there are %d patterns to exclude; the limit is %d", len(patterns), MaxExcludes)
	}
	for _, pattern := range patterns {
		if err := required("a pattern to exclude", pattern, MaxExcludeBytes); err != nil {
			return err
		}
	}
	return nil
}

func validateGet(r *ExecutionRequest) error {
	s := cmp.Or(r.Sync, &Sync{})
	switch {
	case s.Delete, len(s.Index) > 0:
		return invalid("get does not take sync.delete or sync.index")
	case s.Compare != r.StreamInput:
		return invalid("a get has stream_input with sync.compare, and only then")
	}
	return cmp.Or(validateFile(r), ValidateExcludes(s.Exclude))
}

// validatePutSync is for a put that has a File.
func validatePutSync(r *ExecutionRequest) error {
	switch s := r.Sync; {
	case s == nil:
		return nil
	case !r.File.Folder:
		return invalid("only the put of a folder takes sync")
	case s.Compare && (!r.StreamInput || len(s.Index) != len(Digest{})), !s.Compare && len(s.Index) > 0:
		return invalid("in a put, sync.compare goes with stream_input and the hash in sync.index")
	default:
		return ValidateExcludes(s.Exclude)
	}
}
