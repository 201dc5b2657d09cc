package queue

// A Share is a set of subjects that one account exports and another imports.
type Share struct {
	Subject string
	// As is the importer's name for it, if that differs.
	As string
	// Service says that messages go from the importer to the exporter; otherwise they go the other way.
	Service     bool
	ManyReplies bool
}

// SystemShares lists what the fleet's account imports from the servers' own.
func SystemShares() []Share {
	return []Share{
		{Subject: "$SYS.REQ.SERVER.PING.JSZ", As: subjectDisks, Service: true, ManyReplies: true},
		{Subject: "$SYS.REQ.SERVER.PING.HEALTHZ", As: subjectHealth, Service: true, ManyReplies: true},
		{Subject: "$SYS.REQ.CLAIMS.UPDATE", As: subjectAccounts, Service: true, ManyReplies: true},
	}
}

// OperatorsOnly lists the subjects of the fleet's account that a worker's NATS user may not use.
func OperatorsOnly() []string { return []string{subjectAccounts} }

// Shares lists what a tenant's account imports. With "*" for the tenant, it
// lists what the fleet's account exports.
func Shares(tenant string) []Share { return shares(tenant, "*") }

func shares(tenant, agent string) []Share {
	return []Share{
		{Subject: join(prefixRequest, tenant, agent, "*"), Service: true},
		{Subject: join(prefixFetch(tenant), tenant, agent, "*", "*"), Service: true},
		{Subject: join(prefixQuery, tenant, agent, "*"), Service: true},
		{Subject: join(prefixAdverts, tenant, agent), Service: true},
		{Subject: join(prefixOpen, tenant, agent, "*"), Service: true},
		{Subject: join(prefixUp, tenant, agent, "*"), Service: true},
		{Subject: join(prefixEvent, tenant, agent, "*", "*")},
		{Subject: join(prefixDown, tenant, agent, "*")},
	}
}

// AgentPermissions lists the subjects that one agent's NATS user may use.
func AgentPermissions(tenant, agent string) (publish, subscribe []string) {
	subscribe = []string{join(prefixInbox, agent, ">")}
	for _, share := range shares(tenant, agent) {
		if share.Service {
			publish = append(publish, share.Subject)
		} else {
			subscribe = append(subscribe, share.Subject)
		}
	}
	return publish, subscribe
}
