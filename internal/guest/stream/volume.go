package stream

import (
	"io"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// PauseLease is how long jobs stay paused after the last Hold.
const PauseLease = 15 * time.Second

// A Hold renews a pause, or ends it.
type Hold struct {
	Release bool `msgpack:"release,omitempty"`
}

// Held describes a volume. It is the guest's first frame in an exchange about one, and VolumeTasks follow.
type Held struct {
	// Filled says that the volume has been filled from a snapshot, last under Serial.
	Filled bool   `msgpack:"filled,omitempty"`
	Serial uint64 `msgpack:"serial,omitempty"`
	// Trees are those that the volume has an index of: its last, and the one that this built on, in case the store refused the last.
	Trees []wire.Tree `msgpack:"trees,omitempty"`
}

// A VolumeStep says what a VolumeTask does.
type VolumeStep int

// The steps. Each is answered with a Part that has End.
const (
	StepPack    VolumeStep = iota + 1 // a tar of changes comes first, in Parts
	StepKeep                          // the packed files are stored as Tree, so their index is kept
	StepStage                         // a layer follows, in Parts, and is unpacked aside
	StepReplace                       // the staged files, which are Tree, take the place of the volume's
)

// A VolumeTask is one step of a capture or a fill.
type VolumeTask struct {
	Step VolumeStep `msgpack:"step"`
	// Root picks the changes to a writable root, in place of the volume's folders.
	Root bool `msgpack:"root,omitempty"`
	// Since is the one of Held.Trees to pack against, or to keep beside Tree, counted from 1. Zero is none.
	Since  int       `msgpack:"since,omitempty"`
	Tree   wire.Tree `msgpack:"tree"`
	Serial uint64    `msgpack:"serial,omitempty"`
}

// A Part has a piece of a tar as its payload, or ends a step.
type Part struct {
	End   bool        `msgpack:"end,omitempty"`
	Error *wire.Error `msgpack:"error,omitempty"`
}

// EndOf returns the Part that ends a step, which has failed unless err is nil.
func EndOf(err error) Part {
	if err == nil {
		return Part{End: true}
	}
	e := *wire.AsError(err, wire.CodeInternal)
	e.Message = e.Message[:min(len(e.Message), MaxReplyBytes/2)]
	return Part{End: true, Error: &e}
}

// A PartWriter sends what is written to it as Parts.
type PartWriter struct{ Frames *Framer }

func (w PartWriter) Write(p []byte) (n int, err error) {
	for piece := range slices.Chunk(p, MaxPayloadBytes) {
		if err := w.Frames.Send(Part{}, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// A PartReader reads the payloads of Parts. It gives io.EOF only at an End that has no Error.
type PartReader struct {
	Frames *Framer
	// Failure is the Error of the End, if that has one.
	Failure *wire.Error

	rest []byte
	err  error
}

func (r *PartReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 && r.err == nil {
		r.rest, r.err = r.next()
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, r.err
}

func (r *PartReader) next() ([]byte, error) {
	var part Part
	payload, err := r.Frames.Receive(&part)
	switch {
	case err == io.EOF: //nolint:errorlint // it is returned as it is
		return nil, io.ErrUnexpectedEOF
	case err != nil:
		return nil, err
	case part.Error != nil:
		r.Failure = part.Error
		return nil, part.Error
	case part.End:
		return nil, io.EOF
	case len(payload) == 0: // or a guest could send for ever, under any limit
		return nil, io.ErrNoProgress
	}
	return payload, nil
}
