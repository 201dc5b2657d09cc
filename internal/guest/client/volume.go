package client

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Volume is the worker's end of an exchange about a sandbox's files. After an error it is of no further use.
type Volume struct {
	// Held is the guest's word, and proves no right to the layers that it names.
	Held   stream.Held
	frames *stream.Framer
}

// NewVolume begins an exchange.
func NewVolume(conn io.ReadWriter) (*Volume, error) {
	v := &Volume{frames: stream.NewFramer(conn, stream.MaxReplyBytes)}
	if err := awaitEnd(v.frames); err != nil {
		return nil, fmt.Errorf("open the sandbox's volume: %w", err)
	}
	if _, err := v.frames.Receive(&v.Held); err != nil {
		return nil, fmt.Errorf("open the sandbox's volume: %w", err)
	}
	return v, nil
}

// Pack returns a tar of changes, which must be read to its end. A read fails past limit bytes, or if the tar is cut short.
// since is as in a stream.VolumeTask.
func (v *Volume) Pack(root bool, since int, limit int64) (io.Reader, error) {
	err := v.frames.Send(stream.VolumeTask{Step: stream.StepPack, Root: root, Since: since}, nil)
	return &guestParts{parts: stream.PartReader{Frames: v.frames}, limit: limit}, err
}

// Keep says that what was packed is now stored as tree.
func (v *Volume) Keep(tree wire.Tree, since int) error {
	return v.do(stream.VolumeTask{Step: stream.StepKeep, Tree: tree, Since: since}, nil)
}

// Stage unpacks a layer aside, on top of those before it.
func (v *Volume) Stage(root bool, tar io.Reader) error {
	return v.do(stream.VolumeTask{Step: stream.StepStage, Root: root}, tar)
}

// Replace puts the staged files, which are tree, in place of the volume's.
func (v *Volume) Replace(tree wire.Tree, serial uint64) error {
	return v.do(stream.VolumeTask{Step: stream.StepReplace, Tree: tree, Serial: serial}, nil)
}

func (v *Volume) do(task stream.VolumeTask, tar io.Reader) error {
	if err := v.frames.Send(task, nil); err != nil {
		return err
	}
	if tar != nil {
		out := bufio.NewWriterSize(stream.PartWriter{Frames: v.frames}, stream.MaxPayloadBytes)
		_, unread := io.Copy(out, tar)
		if unread == nil {
			unread = out.Flush()
		}
		if err := v.frames.Send(stream.EndOf(unread), nil); err != nil || unread != nil {
			return cmp.Or(unread, err)
		}
	}
	return awaitEnd(v.frames)
}

func awaitEnd(frames *stream.Framer) error {
	var part stream.Part
	_, err := frames.Receive(&part)
	switch {
	case err != nil:
		return err
	case part.Error != nil:
		return checkError(part.Error)
	case !part.End:
		return errors.New("the guest sent data in place of an answer")
	}
	return nil
}

type guestParts struct {
	parts       stream.PartReader
	read, limit int64
}

func (g *guestParts) Read(p []byte) (int, error) {
	n, err := g.parts.Read(p)
	g.read += int64(n)
	switch {
	case g.read > g.limit:
		return 0, wire.Errorf(wire.CodeTooLarge, "the sandbox's files make a layer of over %d MB, with the holes in sparse files counted", g.limit>>20)
	case g.parts.Failure != nil:
		return 0, checkError(g.parts.Failure)
	}
	return n, err
}
