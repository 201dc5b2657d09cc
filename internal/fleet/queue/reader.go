package queue

import (
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	prefixAPI = "$JS.API"
	// prefixReaderAPI stands for it in the readers' account, where the servers answer the usual one with an error.
	prefixReaderAPI   = "sy.js"
	prefixReaderInbox = "_INBOX.reader" // .NAME
)

// ErrReadOnly refuses what a read-only operator may not do.
var ErrReadOnly = wire.Errorf(wire.CodePermissionDenied, "these credentials are a read-only operator's, and this command needs a full operator's; nothing was changed")

// ReaderShares lists what the read-only operators' account imports from the fleet's. None of it may store
// anything, make a consumer, or take from its request a subject to deliver to, as a snapshot does.
func ReaderShares() []Share {
	api := func(call string) Share {
		return Share{Subject: join(prefixAPI, call), As: join(prefixReaderAPI, call), Service: true}
	}
	batches := api("DIRECT.GET.*")
	batches.ManyReplies = true
	return []Share{
		api("STREAM.LIST"), api("STREAM.INFO.*"), api("STREAM.MSG.GET.*"), api("CONSUMER.INFO.*.*"), batches,
		{Subject: subjectDisks, Service: true, ManyReplies: true},
		{Subject: subjectHealth, Service: true, ManyReplies: true},
		{Subject: subjectCatalog, Service: true},
		{Subject: join(prefixIdle, "*", "*", "*"), Service: true},
	}
}

// ReaderPermissions lists the subjects that one read-only operator's NATS user may use.
func ReaderPermissions(name string) (publish, subscribe []string) {
	for _, share := range ReaderShares() {
		publish = append(publish, strings.Replace(share.Subject, prefixAPI, prefixReaderAPI, 1))
	}
	return publish, []string{join(prefixReaderInbox, name, ">")}
}

func (c *Conn) readOnly() bool { return c.creds.Role == wire.RoleReader }

// apiPrefix starts the subjects of JetStream's API for a member with this role.
func apiPrefix(role wire.Role) string {
	if role == wire.RoleReader {
		return prefixReaderAPI
	}
	return prefixAPI
}

// api returns the subject of one of JetStream's reading calls.
func (c *Conn) api(call, stream string) string { return join(apiPrefix(c.creds.Role), call, stream) }
