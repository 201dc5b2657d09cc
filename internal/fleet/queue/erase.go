package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A message that is merely removed stays in its stream's file. One that is erased is
// overwritten, for which the server writes the whole file again: up to 8 MiB and a sync.

func deleteSubject(stream string) string { return "$JS.API.STREAM.MSG.DELETE." + stream }

func deleteRequest(seq uint64, erase bool) []byte {
	return fmt.Appendf(nil, `{"seq":%d,"no_erase":%t}`, seq, !erase)
}

// remove tries until the message is gone, or ctx ends.
func (s store) remove(ctx context.Context, stream string, seq uint64, erase bool) error {
	return s.conn.persist(ctx, "remove a message from "+stream, func(ctx context.Context) error {
		_, failure := s.request(ctx, deleteSubject(stream), deleteRequest(seq, erase))
		if _, refused := errors.AsType[*jetstream.APIError](failure); refused {
			if m, err := s.get(ctx, stream, map[string]any{"seq": seq}); err != nil || m.Seq == 0 {
				return err
			}
		}
		return failure
	})
}

// eraseBefore erases the messages that match filter and come before a sequence.
func (s store) eraseBefore(ctx context.Context, stream, filter string, before uint64) error {
	for after := uint64(0); ; {
		m, err := s.next(ctx, stream, filter, after)
		if err != nil || m.Seq == 0 || m.Seq >= before {
			return err
		}
		if err := s.remove(ctx, stream, m.Seq, true); err != nil {
			return err
		}
		after = m.Seq
	}
}

const (
	// controlFileBytes is the size at which the server starts a new file for the control stream.
	controlFileBytes = 4 << 20
	paddingBytes     = 896 << 10
	paddingTimeout   = 30 * time.Second
)

// dropReplacedRecords gets rid of the earlier versions of control records, which cannot be erased because
// they have been removed already. It fills the stream's newest file with padding, each piece of which replaces
// the last. The server compacts a file that is closed and mostly dead as soon as a message is removed from it.
func (s store) dropReplacedRecords(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, paddingTimeout)
	defer cancel()
	padding := make([]byte, paddingBytes)
	err := s.publish(ctx, subjectPadding, nil, nil) // this one fits, however full the file is
	for written := 0; err == nil && written <= controlFileBytes; written += len(padding) {
		err = s.publish(ctx, subjectPadding, nil, padding)
	}
	if err == nil {
		err = s.publish(ctx, subjectPadding, nil, nil)
	}
	if err != nil {
		return wire.Errorf(wire.CodeFleetUnavailable, "the session's labels could not be removed from the fleet's files (%v); purge it again", err)
	}
	return nil
}
