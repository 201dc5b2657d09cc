package wire

// The protocol versions. A request carries the lowest that can express it, and
// every new operation or request field raises the number.
const (
	// Protocol1 has commands, code, files, sessions and Python installs.
	Protocol1 = 1
	// Protocol2 adds the ecosystem of an install.
	Protocol2 = 2
	// Protocol3 adds contexts, background jobs, shells and forwarded ports.
	Protocol3 = 3
	// Protocol4 adds extensions.
	Protocol4 = 4
	// Protocol5 adds a sandbox's lifetime and terms.
	Protocol5 = 5
	// Protocol6 adds the time of what a put writes.
	Protocol6 = 6
	// Protocol7 adds file operations outside the workspace.
	Protocol7 = 7
	// Protocol8 adds a session's own credentials.
	Protocol8 = 8
	// Protocol9 adds a session's image, the user that a job runs as, an install's conditions, and the put of a folder outside the workspace.
	Protocol9 = 9
	// Protocol10 adds snapshots, edits, and folders that are kept in step.
	Protocol10 = 10
	// NewestProtocol is the highest version that this build serves.
	NewestProtocol = Protocol10
)

// Protocol returns the lowest version that can express r.
func (r *ExecutionRequest) Protocol() int { return max(operations[r.Op].protocol, r.fieldsProtocol()) }

// fieldsProtocol returns the version that brought the newest of the fields that r sets.
func (r *ExecutionRequest) fieldsProtocol() int {
	switch {
	case r.Snapshot != "", len(r.Mounts) > 0, r.Save != nil, r.Steps, r.Edit != nil, r.Sync != nil:
		return Protocol10
	case r.ContextLanguage() == ContextShell, r.ContextLanguage() == ContextNode:
		return Protocol10
	case r.Image != "", r.As != "", len(r.Conditions) > 0, r.Anywhere && r.File != nil && r.File.Folder:
		return Protocol9
	case r.Credential != "", r.Sealed != nil, len(r.Fingerprint) > 0, r.Remove:
		return Protocol8
	case r.Anywhere:
		return Protocol7
	case r.File != nil && r.File.Modified != 0:
		return Protocol6
	case r.Existing, r.Terms != nil, r.Lifetime != 0, r.Extend, r.Pause:
		return Protocol5
	case r.Extension != "", r.Description != "", len(r.Requested) > 0:
		return Protocol4
	case r.Background, r.Context != "", r.Terminal != nil, r.Port != 0, r.Signal != "", r.Close, r.From != nil,
		r.Policy != nil && r.Policy.BackgroundTimeout != 0:
		return Protocol3
	case r.Ecosystem != "":
		return Protocol2
	}
	return Protocol1
}

// UnsupportedProtocol is the refusal of a request that is too new.
func UnsupportedProtocol(needs, serves int) *Error {
	return Errorf(CodeUnsupportedProtocol,
		"the request needs protocol %d and the worker serves up to %d; trying again cannot help until the workers are upgraded", needs, serves)
}
