package queue

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A record is signed for its subject, and for the revision that it replaces. The server checks that revision and stores it
// in a header, so a record that is published a second time either fails that check or carries a header that was not signed.

// A recordVersion is a record as it is stored. Nothing changes it.
type recordVersion struct {
	record Record
	// data is without its seal.
	data     []byte
	revision uint64
	// signer is nil if there is no record, or a worker of the first release wrote it.
	signer *wire.KeyRecord
}

func position(subject string, replaces uint64) string {
	return subject + " " + strconv.FormatUint(replaces, 10)
}

// position is empty, which nobody signs for, unless the server has checked which revision m replaces.
func (m stored) position() string {
	const family = "Nats-Expected-" // another of these would change what is checked
	_, rest, _ := bytes.Cut(m.Header, []byte("\r\n"+nats.ExpectedLastSubjSeqHdr+": "))
	replaces, _, _ := bytes.Cut(rest, []byte("\r\n"))
	if len(replaces) == 0 || bytes.Count(m.Header, []byte(family)) != 1 {
		return ""
	}
	return m.Subject + " " + string(replaces)
}

// sealed returns the write of an encoded record, under the connection's key.
func (c *Conn) sealed(subject string, replaces uint64, record []byte, ttl time.Duration) write {
	data := c.creds.Signer.SealRecord(position(subject, replaces), record)
	return write{stream: streamControl, subject: subject, expect: replaces, data: data, ttl: ttl}
}

// A refusedRecordError is the error of a record that nothing may act on.
type refusedRecordError struct {
	revision uint64
	why      error
}

func (r *refusedRecordError) Error() string { return r.Unwrap().Error() }

// Unwrap returns what the session's callers are told.
func (r *refusedRecordError) Unwrap() error {
	return wire.Errorf(wire.CodeSessionUnavailable, "the session's record in NATS is refused: %v. Its files are kept; "+
		"ask the fleet's operator to run `yardctl sessions mend`", r.why)
}

// openRecord is the only way from a stored message to a Record. Its error is a *refusedRecordError.
func openRecord(trust *wire.Trust, m stored) (v recordVersion, err error) {
	if m.Seq == 0 {
		return v, nil
	}
	v.revision = m.Seq
	v.data, v.signer, err = trust.OpenRecord(m.position(), m.Data)
	if err == nil && wire.Unmarshal(v.data, &v.record) != nil {
		err = errors.New("it is malformed")
	}
	if err != nil {
		return recordVersion{}, &refusedRecordError{m.Seq, err}
	}
	return v, nil
}

// looksUnused verifies nothing. To pass such a record over is to treat it as deleted, which needs no key.
func looksUnused(m stored) bool {
	var r Record
	return wire.Unmarshal(m.Data, &r) == nil && r.unused()
}
