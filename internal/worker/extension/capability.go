package extension

// The kinds of capability. Each is followed by what it is for.
const (
	CapabilityHTTP   = "http:"   // HOST[:PORT][/PATH-PREFIX], over HTTPS
	capabilitySecret = "secret:" // NAME, added on the way out and never readable
	capabilityInvoke = "invoke:" // EXTENSION, which runs with its own grants
)
