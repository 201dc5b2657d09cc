package main

// onlyLooks reports whether a parsed command changes nothing, so that a read-only operator may run it.
func onlyLooks(command any) bool {
	switch c := command.(type) {
	case statusCommand, jobsCommand, auditCommand, approvalsCommand,
		listTenantsCommand, listKeysCommand, listWorkersCommand, listOperatorsCommand, listSessionsCommand:
		return true
	case destroySessionsCommand:
		return c.DryRun
	case retentionCommand:
		return c.Audit == 0 && c.Results == 0
	}
	return false
}
