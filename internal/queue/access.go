package queue

// A Share is a set of subjects that crosses between the fleet's account and a tenant's.
type Share struct {
	Subject string
	// Service says that messages go from the tenant to the fleet; otherwise they go the other way.
	Service bool
}

// Shares lists what a tenant's account imports. With "*" for the tenant, it
// lists what the fleet's account exports.
func Shares(tenant string) []Share { return shares(tenant, "*") }

func shares(tenant, agent string) []Share {
	return []Share{
		{join(prefixRequest, tenant, agent, "*"), true},
		{join(prefixFetch, tenant, agent, "*", "*"), true},
		{join(prefixQuery, tenant, agent, "*"), true},
		{join(prefixAdverts, tenant, agent), true},
		{join(prefixOpen, tenant, agent, "*"), true},
		{join(prefixUp, tenant, agent, "*"), true},
		{join(prefixEvent, tenant, agent, "*", "*"), false},
		{join(prefixDown, tenant, agent, "*"), false},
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
