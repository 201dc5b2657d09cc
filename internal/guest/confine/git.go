package confine

// GitConfig is the content of GitConfigPath, which every other setting of git's overrides. It lets a job commit,
// and use a shared repository, whose owner is never the job's user.
const (
	GitConfigPath = "/etc/gitconfig"
	GitConfig     = "[user]\n\tname = " + User + "\n\temail = " + User + "@" + Hostname + ".invalid\n[safe]\n\tdirectory = *\n"
)
