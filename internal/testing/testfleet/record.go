package testfleet

import (
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// SignedRecord returns the message that stores a session's record in place of a revision, as docs/transport.md has it.
func SignedRecord(signer wire.Signer, subject string, replaces uint64, record any) *nats.Msg {
	return &nats.Msg{
		Subject: subject, Header: nats.Header{nats.ExpectedLastSubjSeqHdr: {fmt.Sprint(replaces)}},
		Data: signer.SealRecord(fmt.Sprint(subject, " ", replaces), wire.Marshal(record)),
	}
}
